//go:build deploy

package deploy

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

const (
	apiURL   = "https://127.0.0.1:6443"
	etcdURL  = "http://127.0.0.1:2379"
	nodeName = "the-node"
)

// apiServer is a client of a real kube-apiserver, behind which are etcd and the controllers that a StatefulSet needs.
type apiServer struct {
	dir, token string
	client     http.Client
}

// sharedAPIServer starts the control plane when a test first needs it. It ends with the tests' PID namespace.
var sharedAPIServer = sync.OnceValues(func() (*apiServer, error) {
	api := &apiServer{dir: filepath.Join(work, "kubernetes"), token: rand.Text()}
	if err := api.writeFiles(); err != nil {
		return nil, err
	}
	err := errors.Join(
		api.startProgram("etcd", "--data-dir=etcd", "--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL, "--listen-peer-urls=http://127.0.0.1:2380"),
		api.startProgram("kube-apiserver", "--etcd-servers="+etcdURL, "--bind-address=127.0.0.1", "--advertise-address="+gateway,
			"--cert-dir=.", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-cluster-ip-range="+serviceNetwork,
			"--service-account-issuer="+apiURL, "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"))
	if err != nil {
		return nil, err
	}
	if err := api.awaitReady(); err != nil {
		return nil, err
	}
	return api, errors.Join(
		api.call(http.MethodPost, "/api/v1/nodes", object{"metadata": object{"name": nodeName}}, nil),
		api.startProgram("kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0",
			"--controllers=statefulset,endpointslice,disruption,serviceaccount,garbagecollector,pvc-protection"))
})

// object is JSON to send.
type object map[string]any

func (api *apiServer) kubeconfig() string { return filepath.Join(api.dir, "kubeconfig") }

func (api *apiServer) writeFiles() error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	kubeconfig := fmt.Appendf(nil, `
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: %q, certificate-authority: apiserver.crt}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test`, apiURL, api.token)
	return errors.Join(
		os.Mkdir(api.dir, 0o700),
		os.WriteFile(api.kubeconfig(), kubeconfig, 0o600),
		os.WriteFile(filepath.Join(api.dir, "tokens.csv"), []byte(api.token+",test,test,system:masters\n"), 0o600),
		os.WriteFile(filepath.Join(api.dir, "accounts.key"), pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600))
}

func (api *apiServer) startProgram(name string, args ...string) error {
	log, err := os.Create(filepath.Join(api.dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = api.dir, log, log
	return cmd.Start()
}

func (api *apiServer) awaitReady() (err error) {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(200 * time.Millisecond) {
		// The server makes its own certificate as it starts.
		certificate, _ := os.ReadFile(filepath.Join(api.dir, "apiserver.crt"))
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM(certificate)
		api.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: true}
		if err = api.call(http.MethodGet, "/readyz", nil, nil); err == nil {
			return nil
		}
	}
	log, _ := os.ReadFile(filepath.Join(api.dir, "kube-apiserver.log"))
	return fmt.Errorf("kube-apiserver is not ready: %w\n%s", err, log)
}

// refusal is an answer with a status other than success.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return fmt.Sprintf("status %d: %s", r.status, r.text) }

// unlessGone drops the error of a request for an object that has been deleted, or replaced by another of its name.
func unlessGone(err error) error {
	if r, ok := errors.AsType[refusal](err); ok && (r.status == http.StatusNotFound || r.status == http.StatusConflict) {
		return nil
	}
	return err
}

func (api *apiServer) open(ctx context.Context, method, path string, body object) (io.ReadCloser, error) {
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // plain maps cannot fail
	}
	request, err := http.NewRequestWithContext(ctx, method, apiURL+path, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+api.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := api.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %w", method, path, refusal{response.StatusCode, string(text)})
	}
	return response.Body, nil
}

func (api *apiServer) call(method, path string, body object, answer any) error {
	reply, err := api.open(context.Background(), method, path, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	if answer == nil {
		return nil
	}
	return json.NewDecoder(reply).Decode(answer)
}

// watch hands over each object of a collection, and then each change, until ctx ends.
func watch[T any](ctx context.Context, api *apiServer, path string, handle func(item T, deleted bool)) error {
	stream, err := api.open(ctx, http.MethodGet, path+"?watch=true&resourceVersion=0", nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	events := json.NewDecoder(stream)
	for {
		var event struct {
			Type   string
			Object T
		}
		if err := events.Decode(&event); ctx.Err() != nil {
			return nil
		} else if err != nil || event.Type == "ERROR" {
			return errors.Join(fmt.Errorf("the watch of %s has ended", path), err)
		}
		handle(event.Object, event.Type == "DELETED")
	}
}

type metadata struct {
	Name, Namespace, UID string
	Labels               map[string]string
	DeletionTimestamp    string
}
