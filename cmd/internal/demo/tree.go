package demo

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors"
	"github.com/troupemq/troupe/cmd/internal/audit"
	"github.com/troupemq/troupe/cmd/internal/sim"
	"github.com/troupemq/troupe/messages"
)

const (
	// A row stands out for this long after a restart.
	flashTime = 700 * time.Millisecond
	// The chart has a bar for each barTime.
	barTime     = 200 * time.Millisecond
	treeColumns = 32
)

// minor actors are left out of the live panel, unless they have restarted.
var minor = []string{"admin", "lookup", "producers", "registrar", "retries", "transactions"}

// tree is the actors of one process.
type tree struct {
	title line
	rows  []*messages.Actors_Row
}

func (r *run) trees() (trees []tree) {
	for _, n := range r.Nodes() {
		t := tree{title: line{{n.Name + " ", strong}, {"down", bad}}}
		if system, _ := n.Broker(); system != nil {
			t.rows, t.title[1] = actors.ListActors(system).Rows, describeRole(n)
		}
		trees = append(trees, t)
	}
	if r.consumer != nil {
		rows := actors.ListActors(r.consumer.client.ActorSystem()).Rows
		rows[0].Kind = "client" // the SDK's top actor has no name
		trees = append(trees, tree{line{{"consumer ", strong}, {"Go SDK", plain}}, rows})
	}
	return trees
}

func (t tree) lines(live bool) []line {
	var rows []*messages.Actors_Row
	shared := ""
	for _, row := range t.rows {
		// One of many is counted in the row before it too.
		oneOfMany := len(rows) > 0 && row.Kind == shared && row.Actors == 1 && !strings.HasSuffix(row.Path, "*")
		hidden := live && row.Restarts == 0 && slices.Contains(minor, row.Kind)
		if oneOfMany || hidden {
			continue
		}
		rows, shared = append(rows, row), row.Kind
	}
	lines, stems := []line{t.title}, []string{""}
	for i, row := range rows {
		branch, stem := "└─ ", "   "
		next := slices.IndexFunc(rows[i+1:], func(r *messages.Actors_Row) bool { return r.Depth <= row.Depth })
		if next >= 0 && rows[i+1+next].Depth == row.Depth {
			branch, stem = "├─ ", "│  "
		}
		stems = stems[:min(len(stems), int(row.Depth)+1)]
		if row.Depth == 0 {
			branch, stem = "", ""
		}
		l := line{{strings.Join(stems, "") + branch, faint}, {row.Kind, plain}}
		stems = append(stems, stem)
		if row.Actors > 1 {
			l = append(l, span{fmt.Sprint(" ×", row.Actors), faint})
		}
		if row.Restarts > 0 {
			l = append(l, span{fmt.Sprint(" ↻", row.Restarts), notable})
		}
		if live && time.Since(time.UnixMilli(row.LastFailureMs)) < flashTime {
			l[1].tone = flash
		}
		lines = append(lines, l)
	}
	return lines
}

func sideBySide(trees []tree, columns int, live bool) (lines []line) {
	width := min(columns/len(trees), treeColumns)
	for i, t := range trees {
		for row, l := range t.lines(live) {
			if row == len(lines) {
				lines = append(lines, nil)
			}
			lines[row] = append(append(lines[row], span{strings.Repeat(" ", i*width-lines[row].width()), plain}), l.cut(width)...)
		}
	}
	return lines
}

// panel is the rate of acknowledgements, and under it the trees.
func (r *run) panel(columns int) []line {
	return append([]line{nil, r.chart(columns)}, sideBySide(r.trees(), columns, true)...)
}

func (r *run) chart(columns int) line {
	history := r.load.History
	label := fmt.Sprintf(" %d sends acknowledged", history.Count(audit.Acknowledged, time.Time{}))
	counts, end := make([]int, min(max(columns-28, 1), 50)), time.Now().Truncate(barTime)
	later := history.Count(audit.Acknowledged, end)
	for i := range counts {
		since := history.Count(audit.Acknowledged, end.Add(-time.Duration(i+1)*barTime))
		counts[len(counts)-1-i], later = since-later, since
	}
	var chart line
	bars, most := []rune("▁▂▃▄▅▆▇"), max(slices.Max(counts), 1)
	for i, count := range counts {
		switch {
		case count > 0:
			chart = append(chart, span{string(bars[(count*len(bars)-1)/most]), good})
		case slices.Max(counts[:i+1]) > 0:
			chart = append(chart, span{"_", bad})
		default:
			chart = append(chart, span{"·", faint})
		}
	}
	return append(chart, span{label, plain})
}

// describeRole is what a broker says that it is.
func describeRole(n *sim.Node) span {
	state := replicas(n)
	switch role := state.GetSelf().GetRole(); {
	case state == nil:
		return span{"recovering", notable}
	case role == messages.Replica_MASTER:
		return span{"broker", plain}
	case role == messages.Replica_LEADER:
		return span{fmt.Sprint("leader, term ", state.Term), good}
	default:
		return span{fmt.Sprint(strings.ToLower(role.String()), ", term ", state.Term), plain}
	}
}
