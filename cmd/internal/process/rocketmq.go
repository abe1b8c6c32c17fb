package process

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// RocketMQVersion is the release of Apache RocketMQ that FetchRocketMQ fetches.
const RocketMQVersion = "5.5.0"

const nameServerHeapMiB = 256

//go:embed rocketmq
var rocketMQFiles embed.FS

var rocketMQReady = regexp.MustCompile(`boot success`)

// FetchRocketMQ has Maven resolve RocketMQ's servers and returns their class path, a part of
// which is in dir. It needs Maven and a JDK, 11 or later.
func FetchRocketMQ(dir string) (classPath string, err error) {
	if err := os.CopyFS(dir, rocketMQFiles); err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "rocketmq")
	jars, err := FetchJars(filepath.Join(dir, "pom.xml"), "rocketmq.version="+RocketMQVersion)
	if err != nil {
		return "", err
	}
	if err := RunTool("javac", "-proc:none", "-cp", jars, filepath.Join(dir, "LoopbackReplication.java")); err != nil {
		return "", err
	}
	service := filepath.Join(dir, "META-INF", "service", "org.apache.rocketmq.store.ha.HAService")
	return dir + string(filepath.ListSeparator) + jars, writeLines(service, "LoopbackReplication")
}

// RocketMQ prepares Apache RocketMQ's name server and broker, each in its own JVM.
// Settings are lines of broker.conf. The store, configuration and logs are all under dir.
func RocketMQ(classPath, dir string, heapMiB int, settings ...string) (*Server, error) {
	s, err := newServer(dir)
	if err != nil {
		return nil, err
	}
	nameServerFile, brokerFile := filepath.Join(dir, "namesrv.properties"), filepath.Join(dir, "broker.conf")
	if err := errors.Join(
		writeLines(nameServerFile, "bindAddress=127.0.0.1", "listenPort="+strconv.Itoa(s.ports.nameServer)),
		writeLines(brokerFile, append([]string{
			"bindAddress=127.0.0.1", "listenPort=" + strconv.Itoa(s.ports.broker),
			"brokerIP1=127.0.0.1", "brokerIP2=127.0.0.1", "brokerName=broker-a",
			"namesrvAddr=" + s.NameServer, "storePathRootDir=" + dir,
		}, settings...)...),
	); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	java := func(mainClass, file string, heapMiB int) command {
		return command{"java", []string{
			fmt.Sprintf("-Xms%dm", heapMiB), fmt.Sprintf("-Xmx%dm", heapMiB),
			"--add-opens=java.base/java.nio=ALL-UNNAMED",
			"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
			"--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
			"-Duser.home=" + dir, "-Drocketmq.home.dir=" + dir, "-Djava.io.tmpdir=" + dir,
			"-cp", classPath, mainClass, "-c", file,
		}, rocketMQReady}
	}
	s.commands = []command{
		java("org.apache.rocketmq.namesrv.NamesrvStartup", nameServerFile, nameServerHeapMiB),
		java("org.apache.rocketmq.broker.BrokerStartup", brokerFile, heapMiB),
	}
	return s, nil
}

func writeLines(file string, lines ...string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644)
}
