//go:build deploy

package monitoring

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cmd/internal/process"
	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

// job is named as the Prometheus Operator names that of the chart's PodMonitor.
const job = "shop/queue"

// prometheus is a running one.
type prometheus struct{ address string }

// httpAddress is that of the HTTP port which goes with a server's own.
func httpAddress(own string) string {
	address := netip.MustParseAddrPort(own)
	return netip.AddrPortFrom(address.Addr(), address.Port()+2).String()
}

// startPrometheus scrapes the targets, and evaluates the rules, as often as a scrape may take.
func startPrometheus(t *testing.T, targets []string) prometheus {
	server := Must(process.NewServer(t.TempDir()))(t)
	config := filepath.Join(server.Dir, "prometheus.json")
	WriteText(t, config, fmt.Sprintf(`{"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [%q],
		"scrape_configs": [{"job_name": %q, "static_configs": [{"targets": %s}]}]}`, Must(filepath.Abs(rulesFile))(t), job, Must(json.Marshal(targets))(t)))
	server.Add(regexp.MustCompile("ready to receive"), "sh", "-c", `exec "$@" 2>&1`, "sh", Must(exec.LookPath("prometheus"))(t),
		"--config.file", config, "--storage.tsdb.path", filepath.Join(server.Dir, "data"), "--web.listen-address", server.Broker)
	KillAfter(t, server)
	require.NoError(t, server.Start())
	return prometheus{server.Broker}
}

// call decodes the data of an answer from Prometheus's API.
func (p prometheus) call(path string, values url.Values, data any) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Timeout}
	response, err := client.Get("http://" + p.address + "/api/v1/" + path + "?" + values.Encode())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error == "" {
		return err
	}
	return fmt.Errorf("prometheus refuses it: %s", answer.Error)
}

func (p prometheus) queryAt(expression string, at time.Time) (model.Vector, error) {
	var data struct{ Result model.Vector }
	err := p.call("query", url.Values{"query": {expression}, "time": {at.Format(time.RFC3339Nano)}}, &data)
	return data.Result, err
}

func (p prometheus) query(expression string) (model.Vector, error) {
	return p.queryAt(expression, time.Now())
}

// value is that of a query which has one series.
func (p prometheus) value(t require.TestingT, expression string) float64 {
	found := Must(p.query(expression))(t)
	require.Len(t, found, 1, expression)
	return float64(found[0].Value)
}

// awaitScrapes waits until every target has been scraped whole so many times from now on.
func (p prometheus) awaitScrapes(t *testing.T, targets, times int) {
	since := time.Now()
	EventuallyInCluster(t, func(t *assert.CollectT) {
		now := time.Now()
		window := "[" + strconv.FormatInt(now.Sub(since).Milliseconds()+1, 10) + "ms]"
		scraped := Must(p.queryAt(fmt.Sprintf("count_over_time(troupe_scrape_failures%s) >= %d and troupe_scrape_failures == 0", window, times), now))(t)
		assert.Len(t, scraped, targets)
	})
}

// loadedRule is a rule as Prometheus runs it.
type loadedRule struct {
	Name, Health, LastError string
	// Alerts are those that are pending or firing.
	Alerts []struct {
		State       string
		Annotations map[string]string
	}
}

func (p prometheus) rules(t require.TestingT) (rules []loadedRule) {
	var data struct {
		Groups []struct{ Rules []loadedRule }
	}
	require.NoError(t, p.call("rules", nil, &data))
	for _, group := range data.Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

// alerts returns the state and the summary of each alert that is pending or firing, by its name. Every rule must have been evaluated.
func (p prometheus) alerts(t require.TestingT) map[string]string {
	alerts := map[string]string{}
	for _, rule := range p.rules(t) {
		require.Equal(t, "ok", rule.Health, "%s: %s", rule.Name, rule.LastError)
		for _, alert := range rule.Alerts {
			alerts[rule.Name] += alert.State + ": " + alert.Annotations["summary"] + "\n"
		}
	}
	return alerts
}
