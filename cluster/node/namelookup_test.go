package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/messages/collect"
)

func TestEachNameKeepsItsLastGoodAddresses(t *testing.T) {
	var answers map[string]string
	names := nameLookup{log: slog.New(slog.DiscardHandler), lookup: func(_ context.Context, name string) ([]netip.Addr, error) {
		if answers[name] == "" {
			return nil, errors.New("no such host")
		}
		return collect.Map(strings.Fields(answers[name]), netip.MustParseAddr), nil
	}}
	for _, step := range []struct {
		a, b, want string
		complete   bool
	}{
		{"", "", "a:1@ 192.0.2.9:2 b:3@", false},
		{"192.0.2.2 ::ffff:192.0.2.1 192.0.2.2", "", "a:1@192.0.2.1 a:1@192.0.2.2 192.0.2.9:2 b:3@", false},
		{"192.0.2.1 192.0.2.2", "2001:db8::1", "a:1@192.0.2.1 a:1@192.0.2.2 192.0.2.9:2 b:3@2001:db8::1", true},
		{"", "192.0.2.3", "a:1@192.0.2.1 a:1@192.0.2.2 192.0.2.9:2 b:3@192.0.2.3", false},
		{"192.0.2.2", "0.0.0.0", "a:1@192.0.2.2 192.0.2.9:2 b:3@192.0.2.3", false},
	} {
		answers = map[string]string{"a": step.a, "b": step.b}
		list, complete := names.expand(t.Context(), []string{"a:1", "192.0.2.9:2", "b:3"})
		assert.Equal(t, step.want, strings.Join(list, " "))
		assert.Equal(t, step.complete, complete, step.want)
	}

	for i := range 100 {
		answers["a"] += fmt.Sprintf(" 192.0.2.%d", i)
	}
	list, _ := names.expand(t.Context(), []string{"a:1"})
	assert.Len(t, list, config.MaxNameServers)
}

func TestNamesThatHangCostOneTimeOutInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		names := nameLookup{log: slog.New(slog.DiscardHandler), lookup: func(ctx context.Context, _ string) ([]netip.Addr, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		began := time.Now()
		_, complete := names.expand(t.Context(), []string{"a:1", "b:1", "c:1"})
		assert.False(t, complete)
		assert.Equal(t, lookupTimeout, time.Since(began))
	})
}
