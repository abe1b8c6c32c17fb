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
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
)

// logGap is the least time between two refusals in the log.
const logGap = time.Second

// Guard is a node's access control. It is safe for concurrent use.
type Guard struct {
	// System is the broker's, and TopicResolver runs NewTopicResolver there. A name server alone needs neither.
	System        *actor.ActorSystem
	TopicResolver *actor.PID
	// Any account may publish to TraceTopic, and send a reply on ReplyTopic.
	TraceTopic, ReplyTopic string
	Log                    *slog.Logger

	// Users is nil unless ACL 2.0 is on. It is set before any request comes.
	Users *Users

	files    atomic.Pointer[Accounts]
	known    atomic.Pointer[directory]
	updating sync.Mutex
	loggedMS atomic.Int64
	// nodeGuesses is for the cluster's secret. Each account has its own.
	nodeGuesses throttle
	locks       lockClaims
}

// Use puts the accounts of files in force, for callers that are known already too.
func (g *Guard) Use(accounts *Accounts) { g.files.Store(accounts) }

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
	// clusters are those on which the node acts.
	clusters []string
}

var trusted = &account{admin: true, unlimited: true}

// rights looks up what the caller may do now.
func (c *Caller) rights() rights {
	known := c.guard.directory()
	return c.rightsIn(known, known.own)
}

// rightsFor is rights for one request. What only a name server takes goes by the users that all brokers have.
func (c *Caller) rightsFor(request proto.Message) rights {
	known := c.guard.directory()
	if c.guard.Users != nil && !slices.Contains(messages.Declaration(request).GetTargets(), messages.Request_BROKER) {
		return c.rightsIn(known, known.common)
	}
	return c.rightsIn(known, known.own)
}

// rightsIn follows the order of RocketMQ's PlainPermissionManager.
func (c *Caller) rightsIn(known *directory, accounts accountSet) rights {
	switch a := accounts.byKey[c.key]; {
	case c.node, c.isWhitelisted(known.files):
		return rights{trusted, c, accounts.clusters}
	case a != nil && a.secret == c.secret:
		return rights{a, c, accounts.clusters}
	}
	return rights{nil, c, accounts.clusters}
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
	refusal := messages.Errorf(messages.Error_NO_PERMISSION, format, args...)
	refusal.AccessDenied = true
	return refusal
}

// requireAccount refuses a caller that has proved no account. It does not tell an unknown key
// from a wrong secret, nor repeat the key: people swap the two.
func (r rights) requireAccount() *messages.Error {
	switch {
	case r.account != nil:
		return nil
	case r.caller.key == "":
		return denied("access control is on, and the request has no access key")
	case r.caller.guard.awaitsUsers():
		return denied("this name server knows no users yet, since it learns them from the brokers that register with it")
	case r.caller.guard.Users != nil && r.caller.rights().account != nil:
		return denied("the name server's brokers do not all have this user with this password; see troupe user copy")
	case r.caller.guard.Users != nil:
		return denied("the access key is unknown, or the secret key is wrong, or the user is disabled")
	}
	return denied("the access key is unknown, or the secret key is wrong")
}

func (r rights) requireAdmin() *messages.Error {
	switch {
	case r.account == nil || r.admin:
		return r.requireAccount()
	case r.isUser():
		return denied("this needs a super user, and %s is not one", r.key)
	}
	return denied("this needs an admin, and the account %s is not one", r.key)
}

// require wants any one of some actions on a resource.
func (r rights) require(resource acl.Resource, wanted acl.Actions) *messages.Error {
	if r.account == nil || r.unlimited {
		return r.requireAccount()
	}
	for action := range wanted.Each() {
		if r.policy.Decide(resource, action, r.caller.address).Allowed {
			return nil
		}
	}
	return r.lacks(resource, wanted)
}

func (r rights) lacks(resource acl.Resource, wanted acl.Actions) *messages.Error {
	kind := strings.ToLower(string(resource.Kind))
	if r.isUser() {
		return denied("the user %s at %v lacks %v on the %s %.300q", r.key, r.caller.address, wanted, kind, cmp.Or(resource.Name, "*"))
	}
	return denied("the account %s lacks %v on the %s %.300q", r.key, wanted&(pub|sub), kind, resource.Name)
}

// group wants any one of some actions on a group, where SUB stands in for PUB.
func (r rights) group(name string, wanted acl.Actions) *messages.Error {
	if wanted&pub != 0 {
		wanted = wanted&^pub | sub
	}
	return r.require(acl.Resource{Kind: acl.Group, Name: name}, wanted)
}

// topic wants any one of some actions on a topic. A retry topic is its group's.
// So is a dead-letter topic, unless a user's entry matches it or an account's list names it.
func (r rights) topic(name string, wanted acl.Actions) *messages.Error {
	resource := acl.Resource{Kind: acl.Topic, Name: name}
	group, holdsCopies := groupOf(name)
	switch {
	case !holdsCopies || r.account == nil || r.unlimited:
		return r.require(resource, wanted)
	case messages.IsRetryTopic(name):
		return r.group(group, wanted)
	}
	var decided acl.Actions
	for action := range wanted.Each() {
		verdict := r.policy.Decide(resource, action, r.caller.address)
		if verdict.Named || verdict.Matched && r.isUser() {
			if verdict.Allowed {
				return nil
			}
			decided |= action
		}
	}
	refusal := r.group(group, wanted&^decided)
	if refusal != nil && decided != 0 {
		return r.lacks(resource, wanted)
	}
	return refusal
}

func (r rights) publish(topic string) *messages.Error {
	if topic == r.caller.guard.TraceTopic {
		return r.requireAccount()
	}
	return r.topic(topic, pub)
}

// record wants a right to the topic of the first of some records and, if that is a copy, to its origin.
func (r rights) record(records []byte, wanted acl.Actions) *messages.Error {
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
