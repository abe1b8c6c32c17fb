package access

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestGuessesAreLimitedHoweverManyComeAtOnce(t *testing.T) {
	const seconds = 10
	var guesses throttle
	start, heard := time.Now(), 0
	for at := time.Duration(0); at < seconds*time.Second; at += 100 * time.Microsecond {
		host := netip.AddrFrom16([16]byte{0: 0xfd, 14: byte(at >> 16), 15: byte(at >> 24)}) // all of one network
		wait, ok := guesses.admit(host, false, start.Add(at))
		require.GreaterOrEqual(t, wait, failureDelay)
		if ok {
			heard++
		}
	}
	assert.InDelta(t, int((seconds*time.Second+maxTurnWait)/turnLength), heard, 2)
}

func TestOnlyTheAddressThatFailsWaitsAndOnlyAtThatSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, sample(t))
		right := func(s string) bool { return s == "01234567" }
		open := g.NewSession(elsewhere)
		require.Zero(t, open.Attempt("shop-app", right).Wait)
		assert.Equal(t, g.from(elsewhere, "stranger", "wrong").Wait, g.from(elsewhere, "shop-app", "wrong").Wait, "an unknown key looks like a wrong secret")
		for range 10 {
			g.from(elsewhere, "shop-app", "wrong")
		}
		inTurn := g.from(elsewhere, "shop-app", "01234567")
		assert.Equal(t, 10*turnLength, inTurn.Wait, "or an early answer would tell a guesser that it is right")
		assert.Nil(t, inTurn.Caller.CheckPublish("orders"))

		for range maxTurnWait / turnLength {
			g.PasswordAttempt(elsewhere, "shop-app", "wrong")
		}
		g.Use(parse(t, sample(t)))
		unheard := g.from(elsewhere, "shop-app", "01234567")
		assert.Equal(t, messages.Error_UNAVAILABLE, unheard.Refusal.GetCode())
		assert.NotNil(t, unheard.Caller.CheckPublish("orders"))
		for _, spared := range []Attempt{open.Attempt("shop-app", right), g.from(netip.MustParseAddr("127.0.0.2"), "shop-app", "01234567"),
			g.from(elsewhere, "operator", "operator-secret"), g.NodeAttempt(elsewhere, true)} {
			assert.Zero(t, spared.Wait)
			assert.Nil(t, spared.Caller.CheckPublish("orders"))
		}

		time.Sleep(2 * maxTurnWait)
		assert.Zero(t, g.from(elsewhere, "shop-app", "01234567").Wait)
	})
}

func TestSuspectsAreBoundedAndForgotten(t *testing.T) {
	var guesses throttle
	now, heard := time.Now(), 0
	for i := range 3 * maxSuspects {
		if _, ok := guesses.admit(netip.AddrFrom4([4]byte{127, 0, byte(i >> 8), byte(i)}), false, now); ok {
			heard++
		}
	}
	assert.Len(t, guesses.suspects, maxSuspects)
	assert.Equal(t, maxSuspects+int(maxTurnWait/turnLength)+1, heard)
	wait, ok := guesses.admit(elsewhere, true, now.Add(suspicion))
	assert.True(t, ok && wait == 0)
	assert.Empty(t, guesses.suspects)
}

func TestLinkIsCheckedOnceAndNotForRoutes(t *testing.T) {
	g, checks := newGuard(t, sample(t)), 0
	stream := g.NewSession(elsewhere).ClientLink("shop-app", func(string) bool {
		checks++
		return false
	})
	routes, _ := stream.Pace(&messages.GetRoute{})
	first, _ := stream.Pace(&messages.Send{})
	second, _ := stream.Pace(&messages.Send{})
	assert.Equal(t, []time.Duration{0, failureDelay, 0}, []time.Duration{routes, first, second})
	assert.Equal(t, 1, checks)
}
