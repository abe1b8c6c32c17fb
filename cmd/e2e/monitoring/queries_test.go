//go:build deploy

package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	. "github.com/troupemq/troupe/cmd/internal/testkit"
)

const (
	dashboardFile = "../../../docs/deploy/grafana-dashboard.json"
	rulesFile     = "../../../docs/deploy/prometheus-alerts.yaml"
	manualFile    = "../../../docs/metrics.md"
)

// query is a panel's or a rule's expression.
type query struct {
	// name is an alert's, or "PANEL: LEGEND".
	name, expression string
	// text is what is shown for each series, with its labels in {{ }}.
	text string
}

// over fills in the dashboard's variables, as Grafana does.
func (q query) over(window time.Duration) query {
	q.expression = strings.NewReplacer("$job", job, "$__rate_interval", strconv.FormatInt(window.Milliseconds(), 10)+"ms").Replace(q.expression)
	return q
}

// readDashboard returns the queries of its panels, and the one that lists the jobs.
func readDashboard(t *testing.T) (queries []query, jobs string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
			// Panels are those of a row that is folded.
			Panels []any
		}
	}
	require.NoError(t, json.Unmarshal(Must(os.ReadFile(dashboardFile))(t), &dashboard))
	for _, panel := range dashboard.Panels {
		require.Empty(t, panel.Panels, "unfold the row %s, so that its panels are checked", panel.Title)
		require.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
		for _, target := range panel.Targets {
			for _, selector := range selectorsOf(target.Expr) {
				require.Contains(t, selector, `job="$job"`, "%s would mix clusters", panel.Title)
			}
			queries = append(queries, query{panel.Title + ": " + target.LegendFormat, target.Expr, target.LegendFormat})
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Name == "job" {
			jobs = variable.Query
		}
	}
	return queries, jobs
}

var threshold = regexp.MustCompile(` (==|>=?|<=?) [\d.]+( \* \d+)*`)

// readRules returns each rule without its thresholds, so that it has series while all is well.
func readRules(t *testing.T) (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(Must(os.ReadFile(rulesFile))(t), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			expression := strings.ReplaceAll(threshold.ReplaceAllString(rule.Expr, ""), `{job="troupe"}`, `{job="`+job+`"}`)
			queries = append(queries, query{rule.Alert, expression, rule.Annotations.Summary + rule.Annotations.Description})
		}
	}
	return queries
}

var (
	notSelectors = regexp.MustCompile(`\b(by|on|without|ignoring) \([^)]*\)|\[[^\]]*\]`)
	operand      = regexp.MustCompile(`\b[a-zA-Z_]\w*(\{[^}]*\})?( *\()?`)
	operators    = []string{"and", "or", "unless", "bool", "offset"}
	shownLabel   = regexp.MustCompile(`\{\{ *(?:\$labels\.)?(\w+) *\}\}`)
)

// selectorsOf finds the metrics in an expression, each with its matchers.
func selectorsOf(expression string) []string {
	return slices.DeleteFunc(operand.FindAllString(notSelectors.ReplaceAllString(expression, ""), -1), func(word string) bool {
		return strings.HasSuffix(word, "(") || slices.Contains(operators, word)
	})
}

// check tries a query. Each selector is tried alone too, since a wrong one beside "or" or "unless" changes nothing while all is well.
func (p prometheus) check(q query) error {
	found, err := p.query(q.expression)
	if err != nil {
		return err
	}
	for _, selector := range selectorsOf(q.expression) {
		if series, err := p.query(selector); err != nil || len(series) == 0 {
			return errors.Join(fmt.Errorf("nothing matches %s", selector), err)
		}
	}
	if !slices.ContainsFunc(found, func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) }) {
		return errors.New("it yields no series")
	}
	for _, label := range shownLabel.FindAllStringSubmatch(q.text, -1) {
		if slices.ContainsFunc(found, func(s *model.Sample) bool { return s.Metric[model.LabelName(label[1])] == "" }) {
			return fmt.Errorf("a series lacks the label %s", label[1])
		}
	}
	return nil
}

// checkCount compares a rate with the messages that there really were in a window.
func (p prometheus) checkCount(q query, from, to time.Time, messages int) error {
	found, err := p.queryAt(q.over(to.Sub(from)).expression, to)
	var counted float64
	for _, series := range found {
		counted += float64(series.Value) * to.Sub(from).Seconds()
	}
	// Prometheus stretches a rate to the window's edges. Replicas would double it at least.
	if ratio := counted / float64(messages); err == nil && (ratio < 0.95 || ratio > 1.7) {
		return fmt.Errorf("it counts %.0f messages of %d", counted, messages)
	}
	return err
}
