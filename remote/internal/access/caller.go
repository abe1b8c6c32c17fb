// Package access decides who may ask what. Each gateway finds out who calls, and has the
// message that the request has become checked by the rule that follows from its declaration:
//
//	attempt := guard.NewSession(address).Attempt(accessKey, proves)
//	// After attempt.Wait, unless there is an attempt.Refusal:
//	grant, refusal := attempt.Caller.Authorize(broker, request)
//
// docs/security.md has the rules.
package access

import (
	"cmp"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// logGap is the least time between two refusals in the log.
const logGap = time.Second

// Guard is a node's access control. It is safe for concurrent use.
type Guard struct {
	// TopicResolver runs NewTopicResolver. A name server alone needs none.
	TopicResolver *actor.PID
	// Any account may publish to TraceTopic, and send a reply on ReplyTopic.
	TraceTopic, ReplyTopic string
	Log                    *slog.Logger

	accounts atomic.Pointer[Accounts]
	loggedMS atomic.Int64
	// nodeGuesses is for the cluster's secret. Each account has its own.
	nodeGuesses throttle
	locks       lockClaims
}

// Use puts accounts in force, for callers that are known already too.
func (g *Guard) Use(accounts *Accounts) {
	before := cmp.Or(g.accounts.Load(), new(Accounts))
	next := &Accounts{whitelist: accounts.whitelist, byKey: accounts.byKey, guesses: map[string]*throttle{}}
	for key := range next.byKey {
		next.guesses[key] = cmp.Or(before.guesses[key], new(throttle))
	}
	g.accounts.Store(next)
}

// Caller is who makes a request. Its rights are looked up for each one.
type Caller struct {
	guard             *Guard
	address           netip.Addr
	node, noWhiteList bool
	key               string
	// secret is the one that the caller has shown it knows.
	secret string
	// joined is its connection's. A node has none.
	joined *joinedGroups
}

// Node is another node, which has proved that it is one.
func (g *Guard) Node(address netip.Addr) Caller {
	return Caller{guard: g, address: address, node: true}
}

// rights are a caller's at one moment. Each method returns nil, or the refusal.
type rights struct {
	*account // nil if the caller has none
	caller   *Caller
}

var trusted = &account{admin: true, unlimited: true}

// rights looks up what the caller may do now, in the order of RocketMQ's PlainPermissionManager.
func (c *Caller) rights() rights {
	accounts := c.guard.accounts.Load()
	switch a := accounts.byKey[c.key]; {
	case c.node, c.isWhitelisted(accounts):
		return rights{trusted, c}
	case a != nil && a.secret == c.secret:
		return rights{a, c}
	}
	return rights{nil, c}
}

// isWhitelisted reports whether the caller's address spares it a secret.
func (c *Caller) isWhitelisted(accounts *Accounts) bool {
	a := accounts.byKey[c.key]
	return !c.noWhiteList && (accounts.whitelist.has(c.address) || a != nil && a.whitelist.has(c.address))
}

func unreadable(err error) *messages.Error {
	return messages.Errorf(messages.Error_BAD_MESSAGE, "a message cannot be read: %v", err)
}

func denied(format string, args ...any) *messages.Error {
	return messages.Errorf(messages.Error_NO_PERMISSION, format, args...)
}

// requireAccount refuses a caller that has proved no account. It does not tell an unknown key
// from a wrong secret, nor repeat the key: people swap the two.
func (r rights) requireAccount() *messages.Error {
	switch {
	case r.account != nil:
		return nil
	case r.caller.key == "":
		return denied("access control is on, and the request has no access key")
	}
	return denied("the access key is unknown, or the secret key is wrong")
}

func (r rights) requireAdmin() *messages.Error {
	if r.account == nil || r.admin {
		return r.requireAccount()
	}
	return denied("this needs an admin, and the account %s is not one", r.key)
}

func (r rights) group(name string) *messages.Error {
	if r.account == nil || r.unlimited {
		return r.requireAccount()
	}
	granted, listed := r.groups[name]
	if !listed {
		granted = r.defaultGroup
	}
	if granted&sub == 0 {
		return denied("the account %s lacks SUB on the group %.300q", r.key, name)
	}
	return nil
}

// topic wants any one of the rights. A retry or dead-letter topic is its group's, unless it is listed.
func (r rights) topic(name string, wanted permission) *messages.Error {
	if r.account == nil || r.unlimited {
		return r.requireAccount()
	}
	granted, listed := r.topics[name]
	if !listed {
		if group, ok := groupOf(name); ok {
			return r.group(group)
		}
		granted = r.defaultTopic
	}
	if granted&wanted == 0 {
		return denied("the account %s lacks %v on the topic %.300q", r.key, wanted, name)
	}
	return nil
}

func (r rights) publish(topic string) *messages.Error {
	if topic == r.caller.guard.TraceTopic {
		return r.requireAccount()
	}
	return r.topic(topic, pub)
}

// record wants a right to the topic of the first of some records and, if that is a copy, to its origin.
func (r rights) record(records []byte, wanted permission) *messages.Error {
	record, _, err := messages.CutRecord(records)
	if err != nil {
		return unreadable(err)
	}
	return cmp.Or(r.topic(string(record.Topic()), wanted), r.origin(record, wanted))
}

// logRefusal logs and returns a refusal, if there is one, since the sender of a one-way request never hears of it.
func (c *Caller) logRefusal(refusal *messages.Error, request proto.Message) *messages.Error {
	if refusal == nil {
		return nil
	}
	last, now := c.guard.loggedMS.Load(), time.Now().UnixMilli()
	due := max(now-last, last-now) >= logGap.Milliseconds()
	if due && c.guard.loggedMS.CompareAndSwap(last, now) {
		c.guard.Log.Warn("access denied; at most one refusal a second is logged", "peer", c.address, "request", proto.MessageName(request).Name(), "reason", refusal.Text)
	}
	return refusal
}
