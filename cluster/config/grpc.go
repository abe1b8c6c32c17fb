package config

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// GRPCPortKey is the key of the port for RocketMQ 5's gRPC clients.
const GRPCPortKey = "grpcServerPort"

// GRPC holds the settings of a broker's port for RocketMQ 5's gRPC clients.
type GRPC struct {
	Enabled bool
	Port    int // 0 means any free port
	// Required says that a source has named the port, so the node must not start without it.
	Required bool
}

// GRPCAddress is the address to give to gRPC clients. It is empty for a node that serves none.
func (s *Settings) GRPCAddress() string {
	if s.Role == NameServerOnly || !s.GRPC.Enabled {
		return ""
	}
	return hostPort(s.Broker.AdvertisedHost(), s.GRPC.Port)
}

// grpcPort is a port, or the word "off". Listings leave it out until it is given,
// since a port that is given must be free.
func grpcPort(field *GRPC) value {
	const off = "off"
	read := func(text string) (GRPC, error) {
		if strings.EqualFold(text, off) {
			return GRPC{}, nil
		}
		port, err := strconv.Atoi(text)
		if err != nil || port < 0 || port > math.MaxUint16 {
			return GRPC{}, errors.New("must be a port from 1 to 65535, 0 for any free one, or off")
		}
		return GRPC{Enabled: true, Port: port}, nil
	}
	write := func(given GRPC) string {
		if !given.Enabled {
			return off
		}
		return strconv.Itoa(given.Port)
	}
	v := typed(field, read, write)
	v.given = &field.Required
	return v
}

// deriveGRPC leaves the port to chance if the broker's own is, so that such nodes do not fight over the default.
func (l *loader) deriveGRPC() {
	s := &l.settings
	s.GRPC.Required = l.isGiven(GRPCPortKey)
	if !s.GRPC.Required && s.Broker.Port == 0 {
		s.GRPC.Port = 0
	}
}
