//go:build delivery

package delivery

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/troupemq/troupe/cmd/internal/process"
)

// javaLibrary is one release of the official Java client. One JVM runs testdata/Clients.java,
// which describes the lines that pass between the two, for all the scenes.
type javaLibrary struct {
	version string
	// jvmFlags serve both Clients.java and mqadmin.
	jvmFlags []string
	cmd      *exec.Cmd
	input    io.WriteCloser
	ended    chan struct{}

	mu       sync.Mutex
	calls    map[string]chan javaAnswer
	handlers map[string]func(fields []string)
}

type javaAnswer struct {
	ok     bool
	fields []string
}

// startJava has Maven fetch the client, and keeps the JVM's files in dir.
func startJava(dir, version string) (*javaLibrary, error) {
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		return nil, err
	}
	classPath, err := process.FetchJars(filepath.Join(dir, "pom.xml"), "rocketmq.version="+version)
	if err != nil {
		return nil, err
	}
	j := &javaLibrary{
		version:  version,
		jvmFlags: []string{"-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Duser.home=" + dir, "-Drocketmq.home.dir=" + dir, "-cp", classPath},
		ended:    make(chan struct{}),
		calls:    map[string]chan javaAnswer{},
		handlers: map[string]func([]string){},
	}
	j.cmd = j.java(filepath.Join(dir, "Clients.java"))
	j.cmd.Stderr = os.Stderr
	j.input, err = j.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := j.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := j.cmd.Start(); err != nil {
		return nil, err
	}
	go j.read(output)
	return j, nil
}

func (j *javaLibrary) java(args ...string) *exec.Cmd {
	return exec.Command("java", slices.Concat(j.jvmFlags, args)...)
}

// mqadmin runs a command of this release's mqadmin, and returns all that it printed.
func (j *javaLibrary) mqadmin(nameServer string, args ...string) (string, error) {
	args = slices.Concat([]string{"org.apache.rocketmq.tools.command.MQAdminStartup"}, args, []string{"-n", nameServer})
	output, err := j.java(args...).CombinedOutput()
	return string(output), err
}

func (j *javaLibrary) close() {
	j.input.Close()
	<-j.ended
	_ = j.cmd.Wait() // a JVM that failed has failed the calls to it
}

// read hands each line of output to the call or the handler that it names.
func (j *javaLibrary) read(output io.Reader) {
	defer close(j.ended)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		fields := strings.Split(lines.Text(), "\t")
		kind, name, rest := fields[0], fields[1], fields[2:]
		j.mu.Lock()
		handler, call := j.handlers[name], j.calls[name]
		delete(j.calls, name)
		j.mu.Unlock()
		if kind == "delivered" {
			handler(rest)
		} else {
			call <- javaAnswer{kind == "ok", rest}
		}
	}
}

func (j *javaLibrary) call(verb, client string, args ...string) ([]string, error) {
	number, answered := unique("call"), make(chan javaAnswer, 1)
	j.mu.Lock()
	j.calls[number] = answered
	j.mu.Unlock()
	// A file takes one Write at a time, so the lines of concurrent calls do not mix.
	line := strings.Join(slices.Concat([]string{number, verb, client}, args), "\t")
	if _, err := fmt.Fprintln(j.input, line); err != nil {
		return nil, err
	}
	select {
	case answer := <-answered:
		if !answer.ok {
			return nil, errors.New(answer.fields[0])
		}
		return answer.fields, nil
	case <-j.ended:
		return nil, fmt.Errorf("the JVM of client %s has ended", j.version)
	}
}

func (j *javaLibrary) name() string { return "java" + j.version[:1] }

func (j *javaLibrary) startProducer(nameServer string) (producer, error) {
	p := javaProducer{javaClient{j, unique("producer")}}
	return p, p.do("start-producer", nameServer)
}

func (j *javaLibrary) startConsumer(nameServer string, wants Subscription, record func(Delivery)) (consumer, error) {
	c := javaConsumer{javaClient{j, unique("consumer")}}
	j.mu.Lock()
	j.handlers[c.name] = func(fields []string) {
		id, retries, at := fields[0], javaNumber(fields[1]), javaPosition(fields[2:])
		record(newDelivery(id, wants, int(retries), at))
	}
	j.mu.Unlock()
	return c, c.do("start-consumer", nameServer, wants.Group, wants.Topic, tagExpression(wants))
}

// javaPosition reads a broker's name, a queue, an offset and an offset id.
func javaPosition(fields []string) Position {
	return Position{Broker: fields[0], Queue: int32(javaNumber(fields[1])), Offset: javaNumber(fields[2]), OffsetID: fields[3]}
}

func javaNumber(field string) int64 {
	number, err := strconv.ParseInt(field, 10, 64)
	if err != nil {
		panic(err) // Clients.java printed an int or a long there
	}
	return number
}

// javaClient is a producer or a consumer in the JVM.
type javaClient struct {
	library *javaLibrary
	name    string
}

func (c javaClient) do(verb string, args ...string) error {
	_, err := c.library.call(verb, c.name, args...)
	return err
}

type javaProducer struct{ javaClient }

func (p javaProducer) send(topic, tag, body string) (Position, error) {
	fields, err := p.library.call("send", p.name, topic, tag, body)
	if err != nil {
		return Position{}, err
	}
	at := javaPosition(fields)
	at.Topic = topic
	return at, nil
}

func (p javaProducer) stop() error { return p.do("stop-producer") }

type javaConsumer struct{ javaClient }

func (c javaConsumer) suspend() error { return c.do("suspend") }
func (c javaConsumer) resume() error  { return c.do("resume") }
func (c javaConsumer) stop() error    { return c.do("stop-consumer") }
