//go:build deploy

package deploy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// release is the chart, installed as "mq" in a namespace whose pods run.
type release struct {
	*namespace
	kubelet *kubelet
}

func newRelease(t *testing.T, name string) *release {
	n := newNamespace(t, name)
	startServices(t, n.api, name)
	return &release{n, startKubelet(t, n)}
}

// helm installs or upgrades. The chart's two waits are cut to what the stand-ins' DNS and Services need.
func (r *release) helm(values string, flags ...string) error {
	const lookUpInterval, margin = 10 * time.Second, 2 * time.Second
	waits := fmt.Sprintf("--set=preStopSeconds=2,nameServers.warmUpSeconds=%.0f", (*dnsCache + lookUpInterval + margin).Seconds())
	args := []string{"upgrade", "--install", "mq", chart, withImage, waits, valuesFile(r.t, values)}
	_, err := output(r.command("helm", append(args, flags...)...))
	return err
}

// apply installs or upgrades, and waits until every pod is up to date and ready.
func (r *release) apply(values string) {
	r.t.Helper()
	require.NoError(r.t, r.helm(values, "--wait"))
	r.awaitRollout()
}

func (r *release) awaitRollout() {
	r.t.Helper()
	r.kubectl("rollout", "status", "statefulset", "--timeout="+(2*patience).String())
	time.Sleep(proxyLag)
}

// awaitSuccessor waits until a deleted pod has been replaced, and every pod is ready.
func (r *release) awaitSuccessor(deleted *container) (successor *container) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		successor = r.kubelet.container(deleted.name)
		assert.True(c, successor != nil && successor != deleted, "%s has not been replaced", deleted.name)
	})
	r.awaitRollout()
	return successor
}

func (r *release) address(service string, port int) string {
	return fmt.Sprintf("mq-%s.%s.svc.cluster.local:%d", service, r.name, port)
}

// operator is the pod in which the docs run commands.
func (r *release) operator() *container { return r.kubelet.container("mq-namesrv-0") }

func (r *release) members(group string, count int) (all []*container) {
	for i := range count {
		all = append(all, r.kubelet.container(fmt.Sprintf("mq-%s-%d", group, i)))
	}
	return all
}

func (r *release) podAddresses() []string {
	return strings.Fields(r.kubectl("get", "pods", "--output=jsonpath={.items[*].status.podIP}"))
}

// replaceEveryPod does so twice under load: one at a time, for a changed setting, and then all at once, with SIGKILL.
func (r *release) replaceEveryPod(values string, load *load) {
	t := r.t
	before := r.podAddresses()
	step(t, "helm upgrade")
	r.apply(values + "\nbrokers: {config: {fileReservedTime: 168}}\nnameServers: {config: {orderMessageEnable: true}}")
	load.awaitSends()
	load.requireNoFailureAfter(0)
	after := r.podAddresses()
	require.Len(t, after, len(before))
	for _, address := range after {
		require.NotContains(t, before, address)
	}

	step(t, "killing every pod")
	operator := r.operator()
	r.kubectl("delete", "pods", "--all", "--force", "--grace-period=0", "--wait=false")
	awaitMembers(t, r.awaitSuccessor(operator), "broker-a", 3)
	load.awaitSends()
}

func TestPodsAreReplacedUnderLoad(t *testing.T) {
	t.Parallel()
	const values = "auth: {enabled: false}"
	r := newRelease(t, "plain")
	r.apply(values)
	createTopic(t, r.operator())
	load := startLoad(t, access{nameServers: []string{r.address("namesrv", 9876)}})
	r.replaceEveryPod(values, load)
	load.finish(fromEach(r.members("broker-a", 3)...))

	NewGRPCConsumer(t, r.address("grpc", 8081), "shipping", topic).Receive(1)
	const annotation = `{.metadata.annotations.prometheus\.io/`
	targets := r.kubectl("get", "pods", "--output=jsonpath={range .items[*]}"+annotation+"scheme}://{.status.podIP}:"+annotation+"port}/metrics {end}")
	require.Len(t, strings.Fields(targets), 5)
	for _, url := range strings.Fields(targets) {
		assert.Contains(t, Must(fetch(url, patience))(t), "\ntroupe_")
	}
}

func TestPodsAreReplacedUnderLoadWithTLSAndUsers(t *testing.T) {
	t.Parallel()
	const values = "tls: {existingSecret: certificate}\nauth: {existingSecret: mine}"
	r := newRelease(t, "secured")
	r.createCertificate("certificate", "*.secured.svc.cluster.local", "*.mq-brokers.secured.svc.cluster.local")
	r.kubectl("create", "secret", "generic", "mine", "--from-literal=password="+rand.Text(), "--from-literal=clusterSecret="+rand.Text())
	r.apply(values)
	createTopic(t, r.operator())

	password := rand.Text()
	create := r.operator().inside("troupe", "user", "create", "shop-app")
	create.Stdin = strings.NewReader(password + "\n")
	Must(output(create))(t)
	Must(r.operator().troupe("acl", "set", "shop-app", "Topic:"+topic, "Group:billing", "Group:audit", "--actions", "Pub,Sub"))(t)
	load := startLoad(t, access{[]string{r.address("namesrv", 9876)}, primitive.Credentials{AccessKey: "shop-app", SecretKey: password}, true})
	r.replaceEveryPod(values, load)
	load.finish(load.asNewGroup())

	// Unlike the stock client, the commands check each certificate against the name that they dial.
	assert.Contains(t, Must(r.operator().troupe("consume", topic, "--group", "checking", "--count", "1"))(t), "order-")
	Must(r.operator().troupe("doctor"))(t)
	_, err := r.operator().troupe("send", topic, "order", "--secret-key", "a-wrong-one")
	assert.Error(t, err)
	_, err = fetch(fmt.Sprintf("http://%s/healthz", r.address("namesrv", 9878)), patience)
	assert.Error(t, err, "a plain connection is refused")
}

// createCertificate makes a Secret as cert-manager would, with DNS names and no address.
func (r *release) createCertificate(secret string, names ...string) {
	t := r.t
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	authorityKey, key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t), Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	expiry := time.Now().Add(time.Hour)
	authority := &x509.Certificate{Subject: pkix.Name{CommonName: "authority"}, NotAfter: expiry, IsCA: true, BasicConstraintsValid: true}
	node := &x509.Certificate{DNSNames: names, NotAfter: expiry}
	files := object{
		"ca.crt":  encode("CERTIFICATE", Must(x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey))(t)),
		"tls.crt": encode("CERTIFICATE", Must(x509.CreateCertificate(rand.Reader, node, authority, key.Public(), authorityKey))(t)),
		"tls.key": encode("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key))(t)),
	}
	body := object{"metadata": object{"name": secret}, "type": "kubernetes.io/tls", "stringData": files}
	require.NoError(t, r.api.call(http.MethodPost, r.path("secrets"), body, nil))
}

func (r *release) evict(podName string) error {
	eviction := object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": podName}}
	return r.api.call(http.MethodPost, r.path("pods/"+podName+"/eviction"), eviction, nil)
}

// This takes the steps of "Changing the cluster" in docs/kubernetes.md, from the chart's defaults.
func TestChangingARunningCluster(t *testing.T) {
	t.Parallel()
	r := newRelease(t, "changing")
	troupe := func(args ...string) string {
		t.Helper()
		return Must(r.operator().troupe(args...))(t)
	}
	r.apply("")
	secret := Must(r.kubelet.secret("mq-auth"))(t)
	createTopic(t, r.operator())
	troupe("send", topic, "order 42")

	step(t, "draining two nodes at once")
	members := r.members("broker-a", 3)
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, r.evict("mq-broker-a-0")) })
	require.ErrorContains(t, r.evict("mq-broker-a-1"), "disruption budget")
	r.awaitSuccessor(members[0])

	step(t, "replacing a lost volume")
	r.kubectl("delete", "--wait=false", "pvc/data-mq-broker-a-1", "pod/mq-broker-a-1")
	assert.NotEqual(t, members[1].volumes, r.awaitSuccessor(members[1]).volumes)
	awaitMembers(t, r.operator(), "broker-a", 3)

	step(t, "growing the group, and adding another")
	require.ErrorContains(t, r.helm("brokers: {members: 5}"), "broker-a has 3 members")
	require.NoError(t, r.helm("groups: [{name: broker-a, members: 5, resizeFrom: 3}, {name: broker-b, members: 1}]"))
	for _, i := range []int{3, 4} {
		troupe("cluster", "add", "broker-a", fmt.Sprintf("n%d-mq-broker-a-%[1]d.mq-brokers.changing.svc.cluster.local:10912", i))
	}
	r.awaitRollout()
	awaitMembers(t, r.operator(), "broker-a", 5)
	awaitMembers(t, r.operator(), "broker-b", 1)
	troupe("user", "copy", "broker-a", "--yes")
	createTopic(t, r.operator())

	step(t, "shrinking the group")
	troupe("cluster", "remove", "broker-a", "n4", "--yes")
	troupe("cluster", "remove", "broker-a", "n3", "--yes")
	r.apply("groups: [{name: broker-a, members: 3, resizeFrom: 5}, {name: broker-b, members: 1}]")
	awaitMembers(t, r.operator(), "broker-a", 3)

	assert.Contains(t, troupe("consume", topic, "--group", "billing", "--count", "1"), "order 42")

	step(t, "removing a group")
	assert.Contains(t, troupe("broker", "drain", "broker-b", "--json"), `"empty":true`)
	r.apply("")
	// It is refused until the pod has stopped.
	eventually(t, func(c *assert.CollectT) { Must(r.operator().troupe("broker", "forget", "broker-b"))(c) })
	eventually(t, func(c *assert.CollectT) { Must(r.operator().troupe("doctor"))(c) })
	assert.Contains(t, r.kubectl("get", "pvc"), "data-mq-broker-b-0")
	assert.Equal(t, secret, Must(r.kubelet.secret("mq-auth"))(t))
}
