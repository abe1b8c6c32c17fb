// Package brokerconfig has a broker's settings as plain values, and the system topics and
// groups that follow from them. It has no actors, so that configuration code can import it.
package brokerconfig

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupemq/troupe/actors/internal/catalog"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/storage/commitlog"
)

// Settings are a broker's settings. docs/configuration.md gives each one's key.
type Settings struct {
	ClusterName string
	Name        string
	ID          int64
	Port        int
	NameServers []string // host:port; leaves out a name server in the same process
	Permission  int32
	// Draining: the routes send no new messages to the group, which still takes those that come.
	Draining bool

	// Advertise is the IP address in offset ids, and in routes unless there is an AdvertisedName. It is never 0.0.0.0.
	Advertise      netip.Addr
	AdvertisedName string
	// NameUnresolved: only clients can resolve AdvertisedName, so Advertise is an address of this machine.
	NameUnresolved bool
	// AdvertisedPort is the port that clients dial, or 0 if that is Port.
	AdvertisedPort int
	// GroupAddress is the host:port of a load balancer before all brokers of the group, or empty.
	GroupAddress string

	Users acl.Config

	// Role is Master, Slave or Voter. A promotion overrides it until it is changed.
	Role          commitlog.Role
	SyncMaster    bool
	SlaveTimeout  time.Duration
	SlaveReads    bool
	InSync        InSync
	MasterAddress string // a master's replication port; empty to ask the name servers
	// ReplicaAddress is where the other brokers of the group reach this one.
	ReplicaAddress string
	// Member is this broker's name among the Peers of its voting group.
	Member string
	Peers  []Peer

	SyncFlush          bool
	FlushInterval      time.Duration
	SegmentBytes       int64
	MaxMessageBytes    int
	Retention          time.Duration // may be 0
	DeleteHours        []int         // hours of the day, ascending
	DiskMaxUsedPercent int
	CleanForcibly      bool
	CleanInterval      time.Duration

	AutoCreateTopics bool
	AutoCreateGroups bool
	// RefuseSystemGroups: without AutoCreateGroups, not even RocketMQ's own groups are created.
	RefuseSystemGroups bool
	DefaultQueues      int32
	InMemoryPercent    int
	TraceTopic         bool
	TraceTopicName     string
	TraceOn            bool
	Region             string
	ClusterTopic       bool
	BrokerTopic        bool
	LongPolling        bool
	ShortPollTime      time.Duration
	// InMemoryPercentSet: InMemoryPercent was given, and so decides which queues are young.
	InMemoryPercentSet bool

	DelayLevels              []time.Duration // level 1 is first
	TimerMaxDelay            time.Duration
	TransactionTimeout       time.Duration
	TransactionCheckInterval time.Duration
	TransactionCheckMax      int
	RejectTransactions       bool
	PropertyFilter           bool
	FilterRetries            bool
	KeyIndex                 bool
	StoreReplies             bool
	RefuseRecalls            bool

	// PopByDefault and PopSharedMembers are the ConsumeMode of a group that has been given none on a topic.
	PopByDefault     bool
	PopSharedMembers int32
}

// Peer is a member of a voting group, as the configuration lists it.
type Peer struct{ Name, Address string }

// AdvertisedHost is the host name or IP address that clients dial.
func (s *Settings) AdvertisedHost() string {
	if s.AdvertisedName != "" {
		return s.AdvertisedName
	}
	return s.Advertise.String()
}

// Address is the broker's host:port as clients dial it.
func (s *Settings) Address() string {
	return net.JoinHostPort(s.AdvertisedHost(), strconv.Itoa(cmp.Or(s.AdvertisedPort, s.Port)))
}

// Host is the broker's address in offset ids and served records, which have no room for a name.
func (s *Settings) Host() netip.AddrPort {
	if s.NameUnresolved { // at the machine's own address, AdvertisedPort may be another program's
		return netip.AddrPortFrom(s.Advertise, uint16(s.Port))
	}
	return netip.AddrPortFrom(s.Advertise, uint16(cmp.Or(s.AdvertisedPort, s.Port)))
}

// LiveKeys describes the keys that may change while a broker runs. Keys and values each have one spelling.
type LiveKeys struct {
	// Defaults has every such key, and Configured those that the node's configuration gives.
	Defaults, Configured map[string]string
	// Fixed has those that the node must not let an operator change.
	Fixed []string
	// Parse checks key=value lines, and returns their values by key. An empty value clears its key.
	Parse func(properties string) (map[string]string, error)
}

// ReplyTopic is where responders send the replies to requests.
func (s *Settings) ReplyTopic() string { return s.ClusterName + "_REPLY_TOPIC" }

// SystemTopics are the topics that a broker starts with, because RocketMQ's clients and tools look for them.
func (s *Settings) SystemTopics() []*messages.Topic {
	inherit := func(open bool) int32 {
		if open {
			return messages.PermInherit | catalog.ReadWrite
		}
		return messages.PermInherit
	}
	topics := []*messages.Topic{
		catalog.NewTopic(s.ClusterName, 16, inherit(s.ClusterTopic)),
		catalog.NewTopic(s.ReplyTopic(), 1, catalog.ReadWrite),
		catalog.NewTopic("SCHEDULE_TOPIC_XXXX", 18, catalog.ReadWrite),
		catalog.NewTopic("SELF_TEST_TOPIC", 1, catalog.ReadWrite),
		catalog.NewTopic("OFFSET_MOVED_EVENT", 1, catalog.ReadWrite),
		catalog.NewTopic("BenchmarkTest", 1024, catalog.ReadWrite),
	}
	if s.Name != s.ClusterName {
		topics = append(topics, catalog.NewTopic(s.Name, 1, inherit(s.BrokerTopic)))
	}
	if s.AutoCreateTopics {
		topics = append(topics, catalog.NewTopic(messages.TemplateTopic, s.DefaultQueues, inherit(true)))
	}
	if s.TraceTopic {
		topics = append(topics, catalog.NewTopic(s.TraceTopicName, 1, catalog.ReadWrite))
	}
	// A broker may be named after its host, with dots, and then has no topic of that name.
	return slices.DeleteFunc(topics, func(t *messages.Topic) bool { return t.Check() != nil })
}

// SystemTopicNames lists the topics that cannot be changed or deleted, whether they exist or not.
func (s *Settings) SystemTopicNames() []string {
	return append([]string{s.ClusterName, s.Name, s.ReplyTopic(), s.TraceTopicName, messages.TemplateTopic, "BenchmarkTest"}, catalog.ClosedTopics...)
}

// IsSystemTopic reports whether a name is reserved.
func (s *Settings) IsSystemTopic(topic string) bool {
	return slices.Contains(s.SystemTopicNames(), topic) || strings.HasPrefix(topic, "rmq_sys_")
}

// MayCreateGroup reports whether a group comes into being when a client first names it.
func (s *Settings) MayCreateGroup(group string) bool {
	return s.AutoCreateGroups || !s.RefuseSystemGroups && strings.HasPrefix(group, "CID_RMQ_SYS_") || group == "TOOLS_CONSUMER"
}
