// Package config turns a RocketMQ broker.conf or namesrv.properties, TROUPE_*
// variables and command-line flags into a node's typed settings.
//
//	settings, warnings, err := config.Load(config.Sources{File: "broker.conf", Env: os.Environ()})
//
// One table, in keys.go, drives reading, printing and updating.
//
// The package is exported only for Troupe's own commands, and may change in any release.
// Programs use package cluster.
package config

import (
	"net/netip"
	"strings"

	"github.com/magiconair/properties"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/remote"
)

// Role says which servers a process runs.
type Role int

// The roles of a process.
const (
	Both Role = iota
	NameServerOnly
	BrokerOnly
)

// Settings is the checked configuration of one process. Copies share their
// slices, so treat those as read-only.
type Settings struct {
	Role        Role
	DataDir     string // absolute
	BindAddress netip.Addr
	NameServer  NameServer
	Broker      brokerconfig.Settings // its port may be 0, for any free one

	Replication   Replication
	AddressServer AddressServer
	HTTP          HTTP
	GRPC          GRPC
	Security      remote.SecurityOptions
	TLSFile       string // absolute; empty if none was read

	// LookUpNameServers: each name in namesrvAddr stands for all of its addresses.
	LookUpNameServers bool

	// HealthSocket is the path of the Unix socket for a container's health check, or empty.
	HealthSocket string

	// blackList has the keys that updateBrokerConfig must refuse.
	blackList []string
	// configured has the live keys that a source has given, as getBrokerConfig prints them.
	configured map[string]string
}

// HTTP holds the settings of each server's HTTP port.
type HTTP struct {
	Enabled, Profiles bool
	// Hosts are the names by which a browser may address the console.
	Hosts []string
}

// NameServer holds the settings of a name server.
type NameServer struct {
	Port               int    // 0 means any free port
	KVConfigPath       string // absolute
	OrderMessageEnable bool
	// Unless both are set, the name server does not list all of its topics.
	ListsTopics, ListsAllTopics bool
}

// Properties lists the settings of one server, BrokerOnly or NameServerOnly, as sorted key=value lines
// in RocketMQ's spelling: the answer to getBrokerConfig. Either server's port is given as listenPort.
func (s Settings) Properties(server Role) string {
	s.Role = server
	list := properties.NewProperties()
	list.DisableExpansion = true
	list.WriteSeparator = "="
	for _, k := range s.keys() {
		unlisted := k.value.isSecret || k.value.given != nil && !*k.value.given
		if k.serves(server) && !unlisted {
			list.MustSet(k.name, k.value.print()) // only expansion can fail
		}
	}
	list.Sort()
	var text strings.Builder
	_, _ = list.Write(&text, properties.UTF8) // a Builder never fails
	return text.String()
}
