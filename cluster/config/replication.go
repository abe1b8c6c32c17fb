package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/storage/commitlog"
)

const (
	maxPeers          = 9
	maxPeerNameBytes  = 64
	masterAddressRule = "must be the master's replication port as host:port, such as 10.0.0.1:10912"
	groupAddressRule  = "must be one host:port that clients can connect to, such as broker-a.example.com:10911"
)

// Replication says where a broker meets the others of its group.
type Replication struct {
	// Voting is enableDLegerCommitLog, and Group is dLegerGroup.
	Voting bool
	Group  string
	// Advertise or else AdvertisedName is brokerIP2. A member of a voting group goes by its entry among the peers instead.
	Advertise      netip.Addr
	AdvertisedName string
	Bind           netip.Addr
	Port           int // 0 until the broker's own port is known
}

// SetReplicaPort records the port on which a master or a slave listens for replicas.
func (s *Settings) SetReplicaPort(port int) {
	s.Replication.Port = port
	s.Broker.ReplicaAddress = hostPort(cmp.Or(s.Replication.AdvertisedName, s.Replication.Advertise.String()), port)
}

func brokerRole(b *brokerconfig.Settings) value {
	return value{
		parse: func(text string) error {
			b.Role, b.SyncMaster = commitlog.Master, false
			switch strings.ToUpper(text) {
			case "ASYNC_MASTER":
			case "SYNC_MASTER":
				b.SyncMaster = true
			case "SLAVE":
				b.Role = commitlog.Slave
			default:
				return errors.New("must be ASYNC_MASTER, SYNC_MASTER or SLAVE")
			}
			return nil
		},
		print: func() string {
			switch {
			case b.Role == commitlog.Slave:
				return "SLAVE"
			case b.SyncMaster:
				return "SYNC_MASTER"
			}
			return "ASYNC_MASTER"
		},
	}
}

func parsePeers(text string) (peers []brokerconfig.Peer, _ error) {
	for _, item := range splitList(text) {
		peer, err := parsePeer(item)
		if err != nil {
			return nil, fmt.Errorf("%w; it must be a list such as n0-10.0.0.1:40911;n1-10.0.0.2:40911;n2-10.0.0.3:40911", err)
		}
		if slices.ContainsFunc(peers, func(p brokerconfig.Peer) bool { return p.Name == peer.Name || p.Address == peer.Address }) {
			return nil, fmt.Errorf("%s repeats a name or an address; each member needs its own", quote(item))
		}
		peers = append(peers, peer)
		if len(peers) > maxPeers {
			return nil, fmt.Errorf("must list at most %d members", maxPeers)
		}
	}
	return peers, nil
}

func printPeer(peer brokerconfig.Peer) string { return peer.Name + "-" + peer.Address }

// parsePeer reads one item of dLegerPeers. The name ends at the first hyphen.
func parsePeer(item string) (brokerconfig.Peer, error) {
	name, address, _ := strings.Cut(item, "-")
	if len(name) > maxPeerNameBytes || !namePattern.MatchString(name) || !isHostPort(address) {
		return brokerconfig.Peer{}, fmt.Errorf("%s is not NAME-host:port, with a name of up to %d bytes", quote(item), maxPeerNameBytes)
	}
	if !isDialable(address) {
		return brokerconfig.Peer{}, fmt.Errorf("%s has no address that the other members can connect to", quote(item))
	}
	return brokerconfig.Peer{Name: name, Address: address}, nil
}

// deriveReplication checks the keys of the broker's role against each other, and
// derives its replication address. bindGiven says that a source has named bindAddress.
func (l *loader) deriveReplication(bindGiven bool) error {
	s := &l.settings
	ownHost := s.Replication.Advertise.IsValid() || s.Replication.AdvertisedName != ""
	if !ownHost {
		s.Replication.Advertise = s.Broker.Advertise
		// Slaves are unlikely to resolve a name that this broker cannot. But a certificate may have nothing else.
		if !s.Broker.NameUnresolved || s.Security.TLS.Serves() {
			s.Replication.AdvertisedName = s.Broker.AdvertisedName
		}
	}
	s.Replication.Bind = s.BindAddress
	if s.Role == NameServerOnly {
		return nil
	}
	if s.Replication.Voting {
		return l.deriveMember(bindGiven)
	}
	if len(s.Broker.Peers) > 0 || s.Broker.Member != "" {
		l.warn("dLegerPeers and dLegerSelfId have no effect without enableDLegerCommitLog=true: this broker is in no voting group")
	}
	s.Broker.Peers, s.Broker.Member = nil, ""
	switch slave := s.Broker.Role == commitlog.Slave; {
	case slave && s.Broker.ID <= 0:
		return l.refuse("brokerRole", errors.New("a slave needs a brokerId above 0, which no other slave of its master has"))
	case !slave && s.Broker.ID != 0:
		return l.refuse("brokerId", errors.New("a master's must be 0; for a slave set brokerRole=SLAVE, and for a voting group enableDLegerCommitLog=true"))
	}
	if ownHost && !bindGiven {
		reachedAt := s.Replication.Advertise
		if name := s.Replication.AdvertisedName; name != "" {
			reachedAt = l.machine.addressOf(name)
		}
		s.Replication.Bind = bindFor(reachedAt)
	}
	switch port := s.Replication.Port; {
	case port == 0 && s.Broker.Port == math.MaxUint16:
		return l.refuse("listenPort", errors.New("leaves no room for the replication port, listenPort+1; choose another, or set haListenPort"))
	case port == 0 && s.Broker.Port != 0:
		s.SetReplicaPort(s.Broker.Port + ReplicaPortOffset)
	case port != 0:
		s.SetReplicaPort(port)
	}
	if s.Broker.Role == commitlog.Slave && s.Broker.MasterAddress != "" && s.Broker.MasterAddress == s.Broker.ReplicaAddress {
		return l.refuse("haMasterAddress", errors.New("is this slave's own replication address; it must be the master's"))
	}
	return l.checkReplicaPort("haListenPort", "listenPort", "namesrvListenPort")
}

func (l *loader) deriveMember(bindGiven bool) error {
	s := &l.settings
	s.Broker.Role, s.Broker.SyncMaster, s.Broker.ID, s.Broker.MasterAddress = commitlog.Voter, false, 0, ""
	if len(s.Broker.Peers) == 0 || s.Broker.Member == "" {
		return l.refuse("enableDLegerCommitLog", errors.New("needs dLegerPeers, the group's members, and dLegerSelfId, this one's name among them"))
	}
	self := slices.IndexFunc(s.Broker.Peers, func(p brokerconfig.Peer) bool { return p.Name == s.Broker.Member })
	if self < 0 {
		return l.refuse("dLegerSelfId", fmt.Errorf("must be one of the names in dLegerPeers=%s", joinList(s.Broker.Peers, ";", printPeer)))
	}
	s.Broker.ReplicaAddress = s.Broker.Peers[self].Address
	host, port, _ := net.SplitHostPort(s.Broker.ReplicaAddress)
	s.Replication.Port, _ = strconv.Atoi(port)
	if !bindGiven {
		var err error
		s.Replication.Bind, err = resolve(host)
		if err != nil {
			return l.refuse("dLegerPeers", fmt.Errorf("this member's host %w; with bindAddress set it need not resolve here", err))
		}
	}
	if s.Broker.Advertise.IsLoopback() && !s.Broker.NameUnresolved && !s.Replication.Bind.IsLoopback() {
		l.warn("this member meets its group at %s, but clients are sent to %s; set brokerIP1", s.Broker.ReplicaAddress, s.Broker.AdvertisedHost())
	}
	if listed, err := netip.ParseAddr(host); err == nil && s.Replication.Bind.IsLoopback() && !listed.IsLoopback() {
		l.warn("the other members are sent to %s, but this one listens only on bindAddress=%s", s.Broker.ReplicaAddress, s.BindAddress)
	}
	return l.checkReplicaPort("dLegerPeers")
}

// checkReplicaPort refuses a replication port that has another use. It blames the first of the keys that a source has named.
func (l *loader) checkReplicaPort(blamed ...string) error {
	s := &l.settings
	port := s.Replication.Port
	var owner string
	switch {
	case port == 0:
		return nil
	case port == s.Broker.Port:
		owner = "the broker's listenPort"
	case port == s.Broker.Port+VIPPortOffset:
		owner = "the broker's VIP port"
	case s.Role == Both && port == s.NameServer.Port:
		owner = "the name server's (namesrvListenPort)"
	default:
		return nil
	}
	return l.refuse(l.firstGiven(blamed...), fmt.Errorf("the replication port %d is also %s; change one of them", port, owner))
}
