package overseer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/kit"
	"github.com/troupemq/troupe/actors/internal/unpack"
	"github.com/troupemq/troupe/messages"
)

const (
	// A broker has this long for each answer.
	answerTime = 10 * time.Second
	// A survey has this many questions out at once, for each of its levels.
	fanOut = 16
)

// survey is the work on one request: questions to the brokers, asked and awaited on goroutines of its own.
type survey struct {
	Config
	life     context.Context
	system   *actor.ActorSystem
	unpacker *unpack.Unpacker
	history  []*messages.Overview_Sample

	// nodes are all the brokers in the routes. brokers has one for each name: the master, if there is one.
	nodes, brokers []*broker
	// seen are the brokers that were in the routes lately. gone has the last of each name that no longer is.
	seen, gone []sighting
	// gaps has a refusal of each broker, by address. silent has those that are asked no more.
	gaps, silent sync.Map
	// cutShort: a look-up's answer was as large as one can be, so there may be older messages.
	cutShort atomic.Bool
}

type broker struct {
	cluster, name, address string
	id                     int64
	pid                    *actor.PID
}

func (b *broker) String() string { return fmt.Sprintf("%s at %s", b.name, b.address) }

func (s *survey) findBrokers() error {
	cluster, err := kit.Call[*messages.Cluster](s.life, s.system, s.Registry, &messages.GetCluster{})
	for _, group := range cluster.GetBrokers() {
		for i, id := range slices.Sorted(maps.Keys(group.Addresses)) {
			node := &broker{group.Cluster, group.Name, group.Addresses[id], id, s.Dial(group.Addresses[id])}
			if s.nodes = append(s.nodes, node); i == 0 {
				s.brokers = append(s.brokers, node)
			}
		}
	}
	s.gone = slices.DeleteFunc(slices.Clone(s.seen), func(last sighting) bool {
		return slices.ContainsFunc(s.nodes, func(b *broker) bool { return b.name == last.name || b.address == last.address })
	})
	slices.SortFunc(s.gone, func(a, b sighting) int {
		return cmp.Or(strings.Compare(a.name, b.name), b.at.Compare(a.at), cmp.Compare(a.id, b.id))
	})
	s.gone = slices.CompactFunc(s.gone, func(a, b sighting) bool { return a.name == b.name })
	return err
}

// logOf finds the broker at an address or, after a failover, another replica of its log.
func (s *survey) logOf(address string) *broker {
	if i := slices.IndexFunc(s.nodes, func(b *broker) bool { return b.address == address }); i >= 0 {
		return s.nodes[i]
	}
	for _, b := range s.brokers {
		if slices.ContainsFunc(s.seen, func(last sighting) bool { return last.address == address && last.name == b.name }) {
			return b
		}
	}
	return nil
}

// ask returns a broker's answer, or its refusal.
func ask[T proto.Message](s *survey, b *broker, request proto.Message) (none T, _ *messages.Error) {
	wait, cancel := context.WithTimeout(s.life, answerTime)
	defer cancel()
	answer, err := kit.Call[T](wait, s.system, b.pid, request)
	if err != nil && wait.Err() != nil {
		return none, messages.Errorf(messages.Error_UNCERTAIN, "no answer in time")
	} else if err != nil {
		return none, messages.AsError(err)
	}
	return answer, nil
}

// read is ask for an answer that the survey can do without. A broker that lacks the
// thing gives nil. One that refuses gives nil too, and is noted as missing.
func read[T proto.Message](s *survey, b *broker, request proto.Message) (none T) {
	if _, silent := s.silent.Load(b.address); silent {
		return none
	}
	answer, refusal := ask[T](s, b, request)
	s.note(b, refusal)
	return answer
}

// note records a refusal. A broker that cannot answer is not waited for a second time.
func (s *survey) note(b *broker, refusal *messages.Error) {
	if refusal == nil || absent(refusal) {
		return
	}
	line := fmt.Sprintf("%v: %v", b, refusal)
	if s.gaps.LoadOrStore(b.address, line); refusal.Code == messages.Error_UNAVAILABLE || refusal.Code == messages.Error_UNCERTAIN {
		s.gaps.Store(b.address, line)
		s.silent.Store(b.address, true)
	}
}

func (s *survey) failed(b *broker) bool {
	_, failed := s.gaps.Load(b.address)
	return failed
}

func absent(refusal *messages.Error) bool {
	return slices.Contains([]messages.Error_Code{messages.Error_NO_TOPIC, messages.Error_NO_GROUP, messages.Error_NOT_FOUND}, refusal.Code)
}

func (s *survey) missing() (lines []string) {
	for _, last := range s.gone {
		lines = append(lines, fmt.Sprintf("%v: it has left the routes, and was last seen %s ago", last.broker, span(time.Since(last.at).Milliseconds())))
	}
	s.gaps.Range(func(_, line any) bool {
		lines = append(lines, line.(string))
		return true
	})
	slices.Sort(lines)
	return lines
}

// notFound also says which brokers might have had it.
func (s *survey) notFound(code messages.Error_Code, format string, args ...any) *messages.Error {
	text := fmt.Sprintf(format, args...)
	if missing := s.missing(); len(missing) > 0 {
		return messages.Errorf(messages.Error_UNAVAILABLE, "%s, as far as the brokers answer; %s", text, strings.Join(missing, "; "))
	} else if len(s.brokers) == 0 {
		text += ": no broker is registered with this name server"
	}
	return messages.Errorf(code, "%s", text)
}

// each works on the items side by side, and returns the results in their order.
func each[Item, Result any](items []Item, work func(Item) Result) []Result {
	results := make([]Result, len(items))
	var group errgroup.Group
	group.SetLimit(fanOut)
	for i, item := range items {
		group.Go(func() (err error) {
			defer func() {
				if reason := recover(); reason != nil {
					err = fmt.Errorf("%v", reason)
				}
			}()
			results[i] = work(item)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		panic(err) // on the survey's own goroutine, where it fails one request and not the process
	}
	return results
}

// change puts requests to brokers, and says which took them and which did not.
func (s *survey) change(brokers []*broker, requests func(*broker) []proto.Message) (*messages.Saved, error) {
	saved := new(messages.Saved)
	var failures []string
	code := messages.Error_UNAVAILABLE
	for i, refusal := range each(brokers, func(b *broker) *messages.Error {
		for _, request := range requests(b) {
			if _, refusal := ask[*messages.Done](s, b, request); refusal != nil {
				return refusal
			}
		}
		return nil
	}) {
		if refusal == nil {
			saved.Brokers = append(saved.Brokers, brokers[i].name)
		} else {
			failures, code = append(failures, fmt.Sprintf("%v: %v", brokers[i], refusal)), refusal.Code
		}
	}
	if failures = append(failures, s.missing()...); len(failures) == 0 {
		return saved, nil
	}
	if len(saved.Brokers) > 0 {
		failures, code = append(failures, "it was done on "+strings.Join(saved.Brokers, ", ")), messages.Error_UNCERTAIN
	}
	return nil, messages.Errorf(code, "%s", strings.Join(failures, "; "))
}

// paged keeps the rows that a page wants, and counts those that match its search.
func paged[Row interface{ GetName() string }](rows []Row, page *messages.Page) ([]Row, int32) {
	search := strings.ToLower(page.GetSearch())
	rows = slices.DeleteFunc(rows, func(row Row) bool { return !strings.Contains(strings.ToLower(row.GetName()), search) })
	total := len(rows)
	if rows = rows[min(total, int(max(page.GetSkip(), 0))):]; page.GetCount() > 0 {
		rows = rows[:min(len(rows), int(page.GetCount()))]
	}
	return rows, int32(total)
}
