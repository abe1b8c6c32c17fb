//go:build deploy

package deploy

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const (
	chart     = repository + "/docs/deploy/helm/troupe"
	withImage = "--set=image.repository=troupe,image.tag=v1"
)

// namespace is a Kubernetes namespace that takes only pods of the restricted Pod Security level.
type namespace struct {
	t    *testing.T
	api  *apiServer
	name string
	// alive ends when a pod has failed, so that no command waits for it.
	alive context.Context
	abort context.CancelFunc
}

func newNamespace(t *testing.T, name string) *namespace {
	api := Must(sharedAPIServer())(t)
	labels := object{"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"}
	require.NoError(t, api.call(http.MethodPost, "/api/v1/namespaces", object{"metadata": object{"name": name, "labels": labels}}, nil))
	alive, abort := context.WithCancel(t.Context())
	return &namespace{t, api, name, alive, abort}
}

// path is where the API server has one of the namespace's core resources.
func (n *namespace) path(resource string) string {
	return "/api/v1/namespaces/" + n.name + "/" + resource
}

func (n *namespace) command(tool string, args ...string) *exec.Cmd {
	return exec.CommandContext(n.alive, tool, slices.Concat([]string{"--kubeconfig", n.api.kubeconfig(), "--namespace", n.name}, args)...)
}

func (n *namespace) kubectl(args ...string) string {
	n.t.Helper()
	return Must(output(n.command("kubectl", args...)))(n.t)
}

// validate has the API server check manifests. An unknown field is an error, and so is any warning.
func (n *namespace) validate(manifests string) error {
	cmd := n.command("kubectl", "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-")
	cmd.Stdin = strings.NewReader(manifests)
	_, err := output(cmd)
	return err
}

func valuesFile(t *testing.T, values string) string {
	path := filepath.Join(t.TempDir(), "values.yaml")
	require.NoError(t, os.WriteFile(path, []byte(values), 0o600))
	return "--values=" + path
}

func render(flags ...string) (string, error) {
	return output(exec.Command("helm", append([]string{"template", "mq", chart, "--namespace=valid"}, flags...)...))
}

const everyValue = `
image: {pullSecrets: [registry], pullPolicy: Always}
groups:
  - name: broker-a
    config: {autoCreateTopicEnable: false}
  - name: "2"
    members: 5
    partition: 1
    imageTag: v2
    antiAffinity: preferred
    storage: {size: 1Ti, className: fast}
brokers:
  config: {autoCreateTopicEnable: true, mappedFileSizeCommitLog: 1073741824, regionId: 'a\b'}
  nodeSelector: {disk: ssd}
  tolerations: [{key: brokers, operator: Exists}]
  priorityClassName: high
  podAnnotations: {team: orders}
nameServers: {replicas: 3, antiAffinity: required, config: {consoleHosts: console.example}}
auth: {existingSecret: mine, username: root}
tls: {existingSecret: certificate, mode: permissive}
grpcService: {type: LoadBalancer, annotations: {internal: "true"}}
metrics: {annotations: false}
clusterName: Orders
clusterDomain: example.internal
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}
log: {format: json, level: warn}
`

func TestTheAPIServerAcceptsTheChart(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, "valid")
	for name, values := range map[string]string{
		"defaults":    "",
		"smallest":    "{auth: {enabled: false}, brokers: {members: 1}, nameServers: {replicas: 1}}",
		"every value": everyValue,
	} {
		file := valuesFile(t, values)
		Must(output(exec.Command("helm", "lint", "--strict", "--kube-version=1.30.0", chart, withImage, file)))(t)
		assert.NoError(t, n.validate(Must(render(withImage, file))(t)), name)
	}

	manifests := Must(render(withImage))(t)
	assert.NotRegexp(t, `NodePort|LoadBalancer|hostPort|hostNetwork|Ingress`, manifests, "by default nothing is open beyond the cluster")
	for _, fault := range []struct{ old, new, complaint string }{
		{"minReadySeconds", "minReadySecs", "unknown field"},
		{"port: 10909", "port: 109090", "between 1 and 65535"},
		{"allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", "PodSecurity"},
	} {
		assert.ErrorContains(t, n.validate(strings.ReplaceAll(manifests, fault.old, fault.new)), fault.complaint)
	}
}

func TestValuesReachTheNodesAsWritten(t *testing.T) {
	t.Parallel()
	manifests := Must(render(withImage, valuesFile(t, everyValue), "--set=metrics.podMonitor.enabled=true"))(t)
	for text, count := range map[string]int{
		"mappedFileSizeCommitLog=1073741824\n":                     2,
		`regionId=a\\b`:                                            2,
		"autoCreateTopicEnable=false":                              1,
		"autoCreateTopicEnable=true":                               1,
		";n4-mq-2-4.mq-brokers.valid.svc.example.internal:10912\n": 1,
		`image: "troupe:v2"`:                                       1,
		"kind: PodMonitor":                                         1,
		"kind: Secret":                                             0,
		"runAsUser":                                                0,
	} {
		assert.Equal(t, count, strings.Count(manifests, text), text)
	}
}

func TestTheChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	_, err := render()
	assert.ErrorContains(t, err, "No Troupe image is published")
	for values, complaint := range map[string]string{
		"brokers: {members: 2}":                                       "/brokers/members",
		"brokers: {memebrs: 3}":                                       "memebrs",
		"groups: []":                                                  "/groups",
		"groups: [{name: Broker_A}]":                                  "/groups/0/name",
		"groups: [{name: a}, {name: a}]":                              "the name a is taken",
		"groups: [{name: grpc}]":                                      "the name grpc is taken",
		"groups: [{name: " + strings.Repeat("a", 50) + "}]":           "over 52 characters",
		"brokers: {config: {DLEGERPEERS: x}}":                         "the chart decides this key",
		"nameServers: {config: {listenPort: 1}}":                      "the chart decides this key",
		`brokers: {config: {regionId: "a\nlistenPort=1"}}`:            "/brokers/config/regionId",
		"{auth: {enabled: false}, grpcService: {type: LoadBalancer}}": "needs auth.enabled=true",
	} {
		_, err := render(withImage, valuesFile(t, values))
		assert.ErrorContains(t, err, complaint, values)
	}
}
