package access

import (
	"cmp"
	"maps"

	"github.com/troupemq/troupe/messages/acl"
)

// Users says where a node's present users are to be had. Either is nil if it has no such server.
type Users struct{ Broker, NameServer func() *acl.Table }

// sources are all that a directory is made from.
type sources struct {
	files              *Accounts
	broker, nameServer *acl.Table
}

// directory is the accounts and users of one moment. It never changes.
type directory struct {
	sources
	// own has those of the node's broker, if it has one, and common those of its name server.
	own, common accountSet
	// guesses has a throttle for each access key, which is handed on from one directory to the next.
	guesses map[string]*throttle
}

// accountSet is who may use one server.
type accountSet struct {
	byKey    map[string]*account
	clusters []string
}

var noAccounts = new(Accounts)

// directory returns the accounts and users as they are now. Each request looks for itself, so a
// change holds from the moment that the broker has published it, which is before it is acknowledged.
func (g *Guard) directory() *directory {
	if known := g.known.Load(); known != nil && known.sources == g.sources() {
		return known
	}
	g.updating.Lock()
	defer g.updating.Unlock()
	before, now := cmp.Or(g.known.Load(), new(directory)), g.sources()
	if before.sources == now {
		return before
	}
	next := &directory{sources: now, common: accountsOf(now.files, now.nameServer), guesses: map[string]*throttle{}}
	next.own = next.common
	if g.Users != nil && g.Users.Broker != nil {
		next.own = accountsOf(now.files, now.broker)
	}
	for key := range next.own.byKey {
		next.guesses[key] = cmp.Or(before.guesses[key], new(throttle))
	}
	g.known.Store(next)
	return next
}

// awaitsUsers reports whether the node is a name server alone, to which no broker has brought its users, and which has no accounts.
func (g *Guard) awaitsUsers() bool {
	known := g.directory()
	return g.Users != nil && g.Users.Broker == nil && len(known.own.clusters) == 0 && len(known.own.byKey) == 0
}

func (g *Guard) sources() sources {
	now := sources{files: cmp.Or(g.files.Load(), noAccounts)}
	if g.Users != nil && g.Users.Broker != nil {
		now.broker = g.Users.Broker()
	}
	if g.Users != nil && g.Users.NameServer != nil {
		now.nameServer = g.Users.NameServer()
	}
	return now
}

// accountsOf joins the enabled users with the accounts of files. Of two with one name, the account counts.
func accountsOf(files *Accounts, users *acl.Table) accountSet {
	if users == nil {
		return accountSet{byKey: files.byKey}
	}
	set := accountSet{byKey: map[string]*account{}, clusters: users.Clusters}
	for user := range users.All() {
		if !user.Disabled {
			set.byKey[user.Name] = &account{key: user.Name, secret: user.Secret, admin: user.Super, unlimited: user.Super || users.SkipPolicies, policy: user.Policy, user: user.User}
		}
	}
	maps.Copy(set.byKey, files.byKey)
	return set
}
