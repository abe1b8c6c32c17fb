// Package config turns a RocketMQ broker.conf or namesrv.properties, TROUPE_*
// variables and command-line flags into a node's typed settings.
//
//	settings, warnings, err := config.Load(config.Sources{File: "broker.conf", Env: os.Environ()})
//
// One table, in keys.go, drives reading, printing and updating.
package config

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/magiconair/properties"

	"github.com/troupemq/troupe/actors"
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
	Broker      Broker

	Replication   Replication
	AddressServer AddressServer
	HTTP          HTTP
	Security      remote.SecurityOptions
}

// HTTP holds the settings of each server's HTTP port.
type HTTP struct {
	Enabled, Profiles bool
	// Hosts are the names by which a browser may address the console, separated by commas.
	Hosts string
}

// NameServer holds the settings of a name server.
type NameServer struct {
	Port               int    // 0 means any free port
	KVConfigPath       string // absolute
	OrderMessageEnable bool
}

// Broker holds the settings of a broker. Its port may be 0, for any free one.
type Broker = actors.BrokerSettings

// BrokerProperties lists the broker's settings as sorted key=value lines in
// RocketMQ's spelling: the answer to getBrokerConfig.
func (s Settings) BrokerProperties() string {
	s.Role = BrokerOnly
	return s.properties()
}

// NameServerProperties is BrokerProperties for the name server, whose port it
// gives as listenPort.
func (s Settings) NameServerProperties() string {
	s.Role = NameServerOnly
	return s.properties()
}

func (s Settings) properties() string {
	list := properties.NewProperties()
	list.DisableExpansion = true
	list.WriteSeparator = "="
	for _, k := range keys {
		if k.serves(s.Role) && !k.value.isSecret {
			list.MustSet(k.name, k.value.print(&s)) // only expansion can fail
		}
	}
	list.Sort()
	var text strings.Builder
	_, _ = list.Write(&text, properties.UTF8) // a Builder never fails
	return text.String()
}

// Update applies the key=value lines of an updateBrokerConfig request. It is
// all or nothing: if a key is not safe to change on a running broker, or a
// value is bad, the error names each of them and s comes back as it was.
func (s Settings) Update(properties string) (Settings, error) {
	entries, err := parseEntries([]byte(properties), "the update")
	if err != nil {
		return s, err
	}
	if len(entries) == 0 {
		return s, errors.New("the update names no key")
	}
	next := s
	var problems []error
	for _, e := range entries {
		switch k := findKey(e.name); {
		case k == nil && findInert(e.name) != "":
			problems = append(problems, fmt.Errorf("%s cannot be changed: it has no effect in Troupe", findInert(e.name)))
		case k == nil:
			problems = append(problems, errors.New(unknownKey(e)))
		case k.scope != liveBroker:
			problems = append(problems, fmt.Errorf("%s cannot be changed while the broker runs: set it in the configuration and restart", k.name))
		default:
			if err := k.apply(&next, e); err != nil {
				problems = append(problems, err)
			}
		}
		if len(problems) == maxProblems {
			break
		}
	}
	if len(problems) > 0 {
		return s, errors.Join(problems...)
	}
	return next, nil
}
