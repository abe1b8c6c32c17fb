package config

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"time"
)

// addressServerPort is that of a rocketmq.namesrv.domain without one, as in RocketMQ's MixAll.
const addressServerPort = "8080"

// AddressServer says where a broker reads the list of name servers over HTTP.
type AddressServer struct {
	Enabled          bool
	Domain, Subgroup string
	// URL is set whenever Enabled is.
	URL      string
	Interval time.Duration
}

func addressServerDomain() value {
	return value{
		parse: func(s *Settings, text string) error {
			if _, err := netip.ParseAddr(text); err != nil && text != "" && !isHostPort(text) && !hostPattern.MatchString(text) {
				return errors.New("must be a host or host:port; a whole URL goes in addressServerUrl")
			}
			s.AddressServer.Domain = text
			return nil
		},
		print: func(s *Settings) string { return s.AddressServer.Domain },
	}
}

func addressServerURL() value {
	return value{
		parse: func(s *Settings, text string) error {
			// Any client can read the settings, so they hold no password.
			if u, err := url.Parse(text); text != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil) {
				return errors.New("must be an http:// or https:// URL, without a user or password")
			}
			s.AddressServer.URL = text
			return nil
		},
		print: func(s *Settings) string { return s.AddressServer.URL },
	}
}

// settleNameServers decides between a fixed list and an address server.
func (l *loader) settleNameServers() error {
	s := &l.settings
	server := &s.AddressServer
	switch {
	case s.Role == NameServerOnly:
		server.Enabled = false
	case server.Enabled && len(s.Broker.NameServers) > 0:
		l.warn("namesrvAddr is set, so fetchNamesrvAddrByAddressServer has no effect, as in RocketMQ")
		server.Enabled = false
	case server.Enabled && server.URL == "" && server.Domain == "":
		return l.refuse("fetchNamesrvAddrByAddressServer", errors.New("there is no default address server; set addressServerUrl or rocketmq.namesrv.domain"))
	case server.Enabled && server.URL == "":
		host := server.Domain
		if !isHostPort(host) {
			host = net.JoinHostPort(host, addressServerPort)
		}
		server.URL = (&url.URL{Scheme: "http", Host: host, Path: "/rocketmq/" + server.Subgroup}).String()
	case !server.Enabled && server.URL+server.Domain != "":
		l.warn("the address server is not asked without fetchNamesrvAddrByAddressServer=true")
	}
	if s.Role == BrokerOnly && len(s.Broker.NameServers) == 0 && !server.Enabled {
		s.Broker.NameServers = []string{defaultNameServer}
	}
	return nil
}
