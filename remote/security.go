package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/remote/internal/access"
	"github.com/troupemq/troupe/remote/internal/edge"
	"github.com/troupemq/troupe/remote/link"
)

// SecurityOptions say who may use a node, and how its connections are encrypted.
// The zero value allows everything, in the clear.
type SecurityOptions struct {
	// ACL puts accounts in force. They are in ACLFile, or else where RocketMQ has them under Home.
	ACL           bool
	ACLFile, Home string
	// Users puts the users of ACL 2.0 in force. There are none until UseUsers is called.
	Users bool
	// MigrateAccounts: the configuration has had AccountsAsUsers read the accounts.
	MigrateAccounts bool
	ClusterSecret   string
	// NodeNames are the names that make a certificate a node's.
	NodeNames []string
	TLS       TLSOptions
}

// Guarded reports whether access control is on.
func (opts SecurityOptions) Guarded() bool { return opts.ACL || opts.Users }

// Security is a node's access control and TLS, which all its ports share.
type Security struct {
	opts  SecurityOptions
	guard *access.Guard // nil with access control off
	// serverTLS and clientTLS have the certificates that were loaded last.
	serverTLS, clientTLS atomic.Pointer[tls.Config]

	stop     context.CancelFunc
	watching sync.WaitGroup
}

// LoadSecurity reads the files that the options name, and again when they change, until Close.
func LoadSecurity(opts SecurityOptions, log *slog.Logger) (*Security, error) {
	s := &Security{opts: opts}
	var files []*watchedFiles
	if opts.Guarded() {
		s.guard = &access.Guard{Log: log}
	}
	if opts.ACL {
		files = append(files, &watchedFiles{what: "accounts", paths: opts.accountFiles, load: s.loadAccounts})
	}
	if paths := opts.TLS.paths(); len(paths) > 0 {
		files = append(files, &watchedFiles{what: "certificates", paths: func() ([]string, error) { return paths, nil }, load: s.loadCertificates})
	}
	for _, w := range files {
		if err := w.try(w.read()); err != nil {
			return nil, fmt.Errorf("read the %s: %w", w.what, err)
		}
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	for _, w := range files {
		s.watching.Go(func() { w.watch(ctx, log) })
	}
	return s, nil
}

// Close stops the reloading.
func (s *Security) Close() {
	s.stop()
	s.watching.Wait()
}

func (opts SecurityOptions) accountFiles() (paths []string, _ error) {
	if opts.ACLFile != "" {
		return []string{opts.ACLFile}, nil
	}
	main, folder := filepath.Join(opts.Home, "conf", "plain_acl.yml"), filepath.Join(opts.Home, "conf", "acl")
	err := fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && entry.Name()[0] == '.': // Kubernetes keeps a second copy there
			return fs.SkipDir
		case slices.Contains([]string{".yml", ".yaml"}, filepath.Ext(path)):
			paths = append(paths, filepath.Join(folder, path))
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", folder, err)
	}
	if _, err := os.Stat(main); len(paths) == 0 || !errors.Is(err, fs.ErrNotExist) {
		paths = append(paths, main)
	}
	return paths, nil
}

func parseAccounts(files []file) (*access.Accounts, error) {
	accounts := new(access.Accounts)
	for _, f := range files {
		if err := accounts.Add(f.path, f.content); err != nil {
			return nil, err
		}
	}
	return accounts, nil
}

// AccountsAsUsers reads the files of accounts once, and returns them as users of ACL 2.0.
func (opts SecurityOptions) AccountsAsUsers() ([]*messages.User, error) {
	read := (&watchedFiles{paths: opts.accountFiles}).read()
	if read.err != nil {
		return nil, read.err
	}
	accounts, err := parseAccounts(read.files)
	if err != nil {
		return nil, err
	}
	return accounts.Users()
}

func (s *Security) loadAccounts(files []file) error {
	accounts, err := parseAccounts(files)
	if err != nil {
		return err
	}
	if accounts.Empty() {
		return fmt.Errorf("%s has no account and no white address", files[0].path)
	}
	s.guard.Use(accounts)
	return nil
}

// UseUsers says where the present users of the node's broker and of its name server are to be had.
// Either is nil if the node has no such server. It must come before any port is served.
func (s *Security) UseUsers(broker, nameServer func() *acl.Table) {
	if s.opts.Users {
		s.guard.Users = &access.Users{Broker: broker, NameServer: nameServer}
	}
}

// GuardBroker readies access control for the node's broker, before that is served.
// It returns an actor to stop after the broker's ports, or nil.
func (s *Security) GuardBroker(system *actor.ActorSystem, spawn func(name string, producer actor.Producer) *actor.PID, cluster, traceTopic string) *actor.PID {
	if s.guard == nil {
		return nil
	}
	s.guard.System = system
	s.guard.TopicResolver = spawn("sentry", access.NewTopicResolver()) // metrics show the name
	s.guard.TraceTopic, s.guard.ReplyTopic = traceTopic, cluster+"_REPLY_TOPIC"
	return s.guard.TopicResolver
}

// Credentials are those with which the node dials others. One with no access control
// of its own never claims to be a node: its cluster admin would lend those rights to anybody.
func (s *Security) Credentials() (credentials link.Credentials) {
	if s.opts.Guarded() {
		credentials.Node, credentials.ClusterSecret = s.opts.ClusterSecret != "" || len(s.opts.NodeNames) > 0, s.opts.ClusterSecret
	}
	if s.opts.TLS.Dial {
		credentials.TLS, credentials.CheckPeer = s.clientConfig, s.checkPeer
	}
	return credentials
}

func (s *Security) linkCaller(peer edge.Peer) edge.Caller {
	switch {
	case peer.ClaimsNode && s.hasNodeCertificate(peer.TLS):
		return access.NodeLink(access.Attempt{Caller: s.guard.Node(peer.Address)})
	case peer.ClaimsNode && s.opts.ClusterSecret != "":
		return access.NodeLink(s.guard.NodeAttempt(peer.Address, peer.ProvesNode))
	}
	return s.guard.NewSession(peer.Address).ClientLink(peer.AccessKey, peer.Proves)
}

func (s *Security) hasNodeCertificate(session *tls.ConnectionState) bool {
	return session != nil && len(session.VerifiedChains) > 0 && s.namesNode(session.PeerCertificates[0])
}

// orOpen turns nil into a Security that allows everything.
func (s *Security) orOpen() *Security { return cmp.Or(s, new(Security)) }
