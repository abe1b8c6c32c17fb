//go:build deploy

package deploy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// kubelet stands in for the scheduler and the kubelet in one Kubernetes namespace. It runs each pod on a new host,
// probes it and reports on it. Where a real one would restart a container or kill it, this one fails the test.
type kubelet struct {
	*namespace
	image      image
	containers *containers
	workers    sync.WaitGroup

	mu sync.Mutex
	// latest has the last pod of each name.
	latest map[string]*podRun
}

// podRun is one pod's life.
type podRun struct {
	pod
	// terminating ends when the pod is deleted, and gone when it is deleted by force.
	terminating, gone context.Context
	terminate, remove context.CancelFunc
	finished          chan struct{}
	running           *container // guarded by the kubelet's lock
}

func startKubelet(t *testing.T, n *namespace) *kubelet {
	k := &kubelet{namespace: n, image: readImage(t), containers: newContainers(t), latest: map[string]*podRun{}}
	k.workers.Go(func() { k.failOn(watch(t.Context(), k.api, k.path("pods"), k.onPod), "watching the pods") })
	t.Cleanup(k.workers.Wait)
	return k
}

func (k *kubelet) failOn(err error, what string) {
	if !assert.NoError(k.t, err, what) {
		k.abort()
	}
}

// container is that of a pod that runs.
func (k *kubelet) container(podName string) *container {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.latest[podName].running
}

func (k *kubelet) onPod(p pod, deleted bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	run := k.latest[p.Metadata.Name]
	if before := run; before == nil || before.Metadata.UID != p.Metadata.UID {
		run = &podRun{pod: p, finished: make(chan struct{})}
		run.gone, run.remove = context.WithCancel(k.t.Context())
		run.terminating, run.terminate = context.WithCancel(run.gone)
		k.latest[p.Metadata.Name] = run
		k.workers.Go(func() {
			defer close(run.finished)
			if before != nil {
				<-before.finished // it has the volume
			}
			if err := k.run(run); run.gone.Err() == nil {
				k.failOn(err, p.Metadata.Name)
			}
		})
	}
	if deleted {
		run.remove()
	} else if p.Metadata.DeletionTimestamp != "" {
		run.terminate()
	}
}

func (k *kubelet) run(p *podRun) error {
	self := k.path("pods/" + p.Metadata.Name)
	binding := object{"metadata": object{"name": p.Metadata.Name}, "target": object{"name": nodeName}}
	if err := k.api.call(http.MethodPost, self+"/binding", binding, nil); err != nil {
		return err
	}
	spec, err := k.containerOf(&p.pod)
	if err != nil {
		return err
	}
	on, err := newHost()
	if err != nil {
		return err
	}
	defer on.remove()
	// As in a real cluster, the program starts before its name is in the DNS.
	c, err := k.containers.start(spec, on)
	if err != nil {
		return err
	}
	defer c.kill()
	k.mu.Lock()
	p.running = c
	k.mu.Unlock()
	step(k.t, "%s starts at %s", c.name, on.address)
	k.workers.Go(func() {
		if err := k.watchOver(p, c); p.terminating.Err() == nil {
			k.failOn(err, c.name)
		}
	})

	select {
	case <-c.ended:
		return errors.Join(errors.New("the program has ended by itself"), c.exit)
	case <-p.terminating.Done():
	}
	began := time.Now()
	if !sleep(p.gone, p.container().Lifecycle.PreStop.Sleep.Seconds) {
		return nil
	}
	defer context.AfterFunc(p.gone, c.kill)()
	if err := c.stop(seconds(p.Spec.TerminationGracePeriodSeconds) - time.Since(began)); err != nil {
		return err
	}
	step(k.t, "%s took %.1f s to stop", c.name, time.Since(began).Seconds())
	return unlessGone(k.api.call(http.MethodDelete, self, object{"gracePeriodSeconds": 0, "preconditions": object{"uid": p.Metadata.UID}}, nil))
}

// watchOver runs the probes until the pod is deleted, which takes it out of its Services whatever they say.
func (k *kubelet) watchOver(p *podRun, c *container) error {
	spec := p.container()
	began := time.Now()
	if err := k.report(p, c, false); err != nil {
		return err
	}
	err := repeatProbe(p, c, spec.StartupProbe, func(passed bool) bool { return !passed })
	if err != nil {
		return fmt.Errorf("the startup probe: %w", err)
	}
	k.workers.Go(func() {
		k.failOn(repeatProbe(p, c, spec.LivenessProbe, func(bool) bool { return true }), "the liveness probe of "+c.name)
	})

	sleep(p.terminating, spec.ReadinessProbe.InitialDelaySeconds-int(time.Since(began).Seconds()))
	ready, failures := false, 0
	for p.terminating.Err() == nil {
		problem := spec.ReadinessProbe.ask(&p.pod, c)
		failures++
		if problem == nil {
			failures = 0
		}
		if now := failures == 0 || ready && failures < spec.ReadinessProbe.FailureThreshold; now != ready {
			ready = now
			step(k.t, "%s is ready: %v (%v)", c.name, ready, problem)
			if err := k.report(p, c, ready); err != nil {
				return err
			}
		}
		sleep(p.terminating, spec.ReadinessProbe.PeriodSeconds)
	}
	return nil
}

// repeatProbe probes until goOn says no, the pod is deleted, or the probe has failed too often in a row.
func repeatProbe(p *podRun, c *container, check probe, goOn func(passed bool) bool) error {
	for failures := 0; sleep(p.terminating, check.PeriodSeconds); {
		err := check.ask(&p.pod, c)
		failures++
		if err == nil {
			failures = 0
		}
		if failures == check.FailureThreshold {
			return err
		}
		if !goOn(err == nil) {
			break
		}
	}
	return nil
}

func (k *kubelet) report(p *podRun, c *container, ready bool) error {
	condition := object{"type": "Ready", "status": "False", "lastTransitionTime": time.Now().UTC().Format(time.RFC3339)}
	if ready {
		condition["status"] = "True"
	}
	status := object{"phase": "Running", "podIP": c.host.address, "podIPs": []object{{"ip": c.host.address}}, "conditions": []object{condition}}
	patch := object{"metadata": object{"uid": p.Metadata.UID}, "status": status}
	return unlessGone(k.api.call(http.MethodPatch, k.path("pods/"+p.Metadata.Name+"/status"), patch, nil))
}

// probeTransport is like the kubelet's, which checks no certificate and keeps no connection.
var probeTransport = &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}

func (check probe) ask(p *pod, c *container) error {
	get := check.HTTPGet
	_, err := fetch(fmt.Sprintf("%s://%s:%d%s", strings.ToLower(get.Scheme), c.host.address, p.port(get.Port), get.Path), seconds(check.TimeoutSeconds))
	return err
}

func fetch(url string, timeout time.Duration) (string, error) {
	client := http.Client{Transport: probeTransport, Timeout: timeout}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", refusal{response.StatusCode, strings.TrimSpace(string(body))}
	}
	return string(body), err
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// sleep reports whether so many seconds have passed before ctx ended.
func sleep(ctx context.Context, n int) bool {
	select {
	case <-time.After(seconds(n)):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
