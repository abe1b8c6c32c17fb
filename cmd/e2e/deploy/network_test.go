//go:build deploy

package deploy

import (
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// gateway is the tests' own address on the bridge. Clients, DNS and the Services' stand-ins are there.
	gateway        = "10.244.0.1"
	serviceNetwork = "10.96.0.0/16"
)

var dnsCache = flag.Duration("dns-cache", 2*time.Second, "how long DNS keeps an answer; many Kubernetes clusters have 30s")

// startNetwork makes the bridge, and has this process serve and use the DNS.
func startNetwork() error {
	err := runIP(nil, "link set lo up", "link add bridge0 type bridge", "address add "+gateway+"/16 dev bridge0", "link set bridge0 up",
		// A bridge otherwise takes the lowest address of its ports, which come and go.
		"link set bridge0 address 02:00:00:00:00:01",
		"route add local "+serviceNetwork+" dev lo")
	if err != nil {
		return err
	}
	socket, err := net.ListenPacket("udp", gateway+":53")
	if err != nil {
		return err
	}
	go dns.serve(socket)
	file := filepath.Join(work, "resolv.conf")
	if err := os.WriteFile(file, []byte(resolvConf), 0o600); err != nil {
		return err
	}
	return syscall.Mount(file, "/etc/resolv.conf", "", syscall.MS_BIND, "")
}

const resolvConf = "nameserver " + gateway + "\n"

// runIP runs ip's commands on a host, or with nil where the tests run.
func runIP(on *host, commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	if on != nil {
		cmd = on.command(cmd.Args...)
	}
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	_, err := output(cmd)
	return err
}

// host is a network namespace on the bridge, with an address that no other has had.
type host struct {
	address netip.Addr
	// holder is a process that only keeps the namespace.
	holder *exec.Cmd
}

var hostCount atomic.Int32

func newHost() (*host, error) {
	n := hostCount.Add(1)
	h := &host{netip.AddrFrom4([4]byte{10, 244, byte(1 + n/256), byte(n)}), exec.Command("sleep", "infinity")}
	h.holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := h.holder.Start(); err != nil {
		return nil, err
	}
	err := runIP(nil, fmt.Sprintf("link add veth%d up master bridge0 type veth peer name eth0 netns %d", n, h.holder.Process.Pid))
	if err != nil {
		return nil, err
	}
	return h, runIP(h, "link set lo up", fmt.Sprintf("address add %s/16 dev eth0", h.address), "link set eth0 up", "route add default via "+gateway)
}

func (h *host) command(args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net", "--target", strconv.Itoa(h.holder.Process.Pid)}, args...)...)
}

// remove ends the host once its processes have. Nothing answers at its address from then on.
func (h *host) remove() {
	_ = h.holder.Process.Kill()
	_ = h.holder.Wait()
}

// dnsServer answers for the names that the tests give it. Like a cluster's, it keeps each answer for a while, even that there is no such name.
type dnsServer struct {
	mu      sync.Mutex
	records map[string][]netip.Addr
	cache   map[string]cachedAnswer
}

type cachedAnswer struct {
	addresses []netip.Addr
	until     time.Time
}

var dns = dnsServer{records: map[string][]netip.Addr{}, cache: map[string]cachedAnswer{}}

// set gives a name its addresses. With none, there is no such name.
func (d *dnsServer) set(name string, addresses ...netip.Addr) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[name+"."] = addresses
}

func (d *dnsServer) lookUp(name string) []netip.Addr {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().After(d.cache[name].until) {
		d.cache[name] = cachedAnswer{d.records[name], time.Now().Add(*dnsCache)}
	}
	return d.cache[name].addresses
}

func (d *dnsServer) serve(socket net.PacketConn) {
	packet := make([]byte, 4096)
	for {
		size, asker, err := socket.ReadFrom(packet)
		if err != nil {
			panic(err)
		}
		var query dnsmessage.Message
		if query.Unpack(packet[:size]) != nil || len(query.Questions) != 1 {
			continue
		}
		reply, err := d.answer(query.ID, query.Questions[0]).Pack()
		if err != nil {
			panic(err)
		}
		_, _ = socket.WriteTo(reply, asker) // the asker's host may be gone
	}
}

func (d *dnsServer) answer(id uint16, question dnsmessage.Question) *dnsmessage.Message {
	reply := &dnsmessage.Message{
		Header:    dnsmessage.Header{ID: id, Response: true, Authoritative: true, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	addresses := d.lookUp(question.Name.String())
	if len(addresses) == 0 {
		reply.RCode = dnsmessage.RCodeNameError
	}
	if question.Type != dnsmessage.TypeA {
		return reply
	}
	for _, address := range addresses {
		header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
		reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: address.As4()}})
	}
	return reply
}
