//go:build deploy

package deploy

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// proxyLag is how long a Service goes on with its old endpoints, as kube-proxy does for a while.
const proxyLag = time.Second

type endpointSlice struct {
	Metadata  metadata
	Endpoints []struct {
		Addresses  []netip.Addr
		Hostname   string
		Conditions struct{ Ready bool }
	}
	Ports []servicePort
}

type servicePort struct {
	Name string
	Port uint16
}

type service struct {
	Spec struct {
		ClusterIP string
		Ports     []servicePort
	}
}

// services stands in for the cluster's DNS and for kube-proxy in one Kubernetes namespace.
// It follows the EndpointSlices of the real controller, which makes one for a Service of this size.
type services struct {
	t         *testing.T
	api       *apiServer
	namespace string
	specs     map[string]service
	// podNames are the DNS names that each headless Service has given out.
	podNames  map[string][]string
	listeners []net.Listener

	mu sync.Mutex
	// history has each Service's slices, oldest first.
	history map[string][]datedSlice
}

type datedSlice struct {
	endpointSlice
	since time.Time
}

func startServices(t *testing.T, api *apiServer, namespace string) {
	s := &services{t: t, api: api, namespace: namespace, specs: map[string]service{}, podNames: map[string][]string{}, history: map[string][]datedSlice{}}
	var watching sync.WaitGroup
	watching.Go(func() {
		assert.NoError(t, watch(t.Context(), api, "/apis/discovery.k8s.io/v1/namespaces/"+namespace+"/endpointslices", s.onSlice))
		for _, listener := range s.listeners {
			listener.Close()
		}
	})
	t.Cleanup(watching.Wait)
}

func (s *services) onSlice(slice endpointSlice, deleted bool) {
	name := slice.Metadata.Labels["kubernetes.io/service-name"]
	if deleted {
		return // the controller may replace a Service's first, empty slice
	}
	if _, known := s.specs[name]; !known && !assert.NoError(s.t, s.open(name)) {
		return
	}
	s.mu.Lock()
	s.history[name] = append(s.history[name], datedSlice{slice, time.Now()})
	s.mu.Unlock()
	if s.specs[name].Spec.ClusterIP == "None" {
		s.publishPods(name, slice)
	}
}

func (s *services) dnsName(name string) string {
	return name + "." + s.namespace + ".svc.cluster.local"
}

// open listens at a Service's own address, unless it is headless.
func (s *services) open(name string) error {
	var found service
	if err := s.api.call(http.MethodGet, "/api/v1/namespaces/"+s.namespace+"/services/"+name, nil, &found); err != nil {
		return err
	}
	s.specs[name] = found
	if found.Spec.ClusterIP == "None" {
		return nil
	}
	dns.set(s.dnsName(name), netip.MustParseAddr(found.Spec.ClusterIP))
	for _, port := range found.Spec.Ports {
		listener, err := net.Listen("tcp", fmt.Sprintf("%s:%d", found.Spec.ClusterIP, port.Port))
		if err != nil {
			return err
		}
		s.listeners = append(s.listeners, listener)
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go connect(client, s.backends(name, port.Name))
			}
		}()
	}
	return nil
}

func (s *services) publishPods(name string, slice endpointSlice) {
	addresses := map[string][]netip.Addr{s.dnsName(name): nil}
	for _, podName := range s.podNames[name] {
		addresses[podName] = nil
	}
	s.podNames[name] = nil
	for _, endpoint := range slice.Endpoints {
		if endpoint.Conditions.Ready {
			addresses[s.dnsName(name)] = append(addresses[s.dnsName(name)], endpoint.Addresses...)
			podName := endpoint.Hostname + "." + s.dnsName(name)
			addresses[podName] = endpoint.Addresses
			s.podNames[name] = append(s.podNames[name], podName)
		}
	}
	for dnsName, found := range addresses {
		dns.set(dnsName, found...)
	}
}

// backends are the endpoints that were ready proxyLag ago.
func (s *services) backends(name, portName string) (ready []netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var slice endpointSlice
	for _, dated := range s.history[name] {
		if time.Since(dated.since) >= proxyLag {
			slice = dated.endpointSlice
		}
	}
	for _, port := range slice.Ports {
		for _, endpoint := range slice.Endpoints {
			if port.Name == portName && endpoint.Conditions.Ready {
				ready = append(ready, netip.AddrPortFrom(endpoint.Addresses[0], port.Port))
			}
		}
	}
	return ready
}

// connect joins a client to a backend chosen by chance, until either closes. Like kube-proxy, it tries no second one.
func connect(client net.Conn, backends []netip.AddrPort) {
	defer client.Close()
	if len(backends) == 0 {
		return
	}
	// The time-out stands for the client's own, since here its connection has already succeeded.
	server, err := net.DialTimeout("tcp", backends[rand.N(len(backends))].String(), 3*time.Second)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
