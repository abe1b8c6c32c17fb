// Package registry is the name server's actor: it takes the brokers' registrations, and
// gives clients the routes. It also keeps the key-value config and the known groups.
package registry

import (
	"cmp"
	"log/slog"
	"maps"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/actors/internal/knowngroups"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/messages/budget"
	"github.com/troupemq/troupe/messages/local"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	defaultLease = 2 * time.Minute
	leaseSweep   = time.Second
	// Every broker that runs has renewed its registration within this time.
	reregisterTime = 30 * time.Second
	// Failures that a rebuild has not ended have another cause, and must not keep the routes empty.
	rebuildPause = 5 * time.Minute
	// orderNamespace holds the queue lists of ordered topics.
	orderNamespace = "ORDER_TOPIC_CONFIG"
)

// Config is what a name registry starts with.
type Config struct {
	FS vfs.FS
	// ValuesPath is the file of the key-value config. The subscribers and the past slaves are kept beside it.
	ValuesPath string
	// OrderedRoutes adds a topic's ordered queue list, if it has one, to its route.
	OrderedRoutes bool
	// HideAllTopics refuses to list every topic, and HideClusterTopics to list a cluster's.
	HideAllTopics, HideClusterTopics bool
	// Properties are the settings as key=value lines.
	Properties string
	// PublishUsers, if set, is given the users that the brokers have in common, whenever those change.
	PublishUsers func(*acl.Table)
	// Budget counts the tables and the watches. If it is nil there is room for any.
	Budget *budget.Budget
	Log    *slog.Logger
}

// Props reads the key-value config and describes the actor.
func Props(config Config) (*actor.Props, error) {
	values, err := loadValues(config.FS, config.ValuesPath)
	if err != nil {
		return nil, err
	}
	if config.Budget == nil {
		config.Budget = budget.New(0)
	}
	kept := &kept{Config: config, routes: newRoutes(), subscribers: newSubscriberTable(0), watches: newWatches(), values: values,
		tablesMemory: config.Budget.Catalog.NewAccount(), watchesMemory: config.Budget.Members.NewAccount()}
	kept.subscriberFile = newTableFile(config, "subscribers", "which groups are known on which topics", func() table { return kept.subscribers })
	kept.slaveFile = newTableFile(config, "replicas", "which brokers have had copies of a log", func() table { return kept.routes.histories })
	return actorkit.Props(config.Log, func() actorkit.Actor { return &registry{kept: kept} }, actorkit.TopLevel), nil
}

// kept is the part of the registry that outlives a restart.
type kept struct {
	Config
	routes      *routes
	values      *values
	watches     *watches
	subscribers *subscriberTable
	// userTables are the brokers' tables from which the users were last published.
	userTables []*acl.Table
	// duplicateWarned says when the log last told of two brokers under one name.
	duplicateWarned             map[string]time.Time
	memoryWarned                time.Time
	tablesMemory, watchesMemory *budget.Account

	subscriberFile, slaveFile *tableFile
	loaded                    bool
	// republish: the watchers have not had all their routes since rebuiltAt.
	republish bool
	rebuiltAt time.Time
}

// registry owns the routes, the key-value config and a copy of the subscribers. It takes the
// requests in registry.proto and roster.proto, and ForgetBroker. A restart keeps all three, unless it keeps failing: see rebuild.
type registry struct {
	*kept
	ctx *actorkit.Context
}

func (r *registry) Receive(ctx *actorkit.Context) {
	r.ctx = ctx
	switch msg := ctx.Message().(type) {
	case *actor.Started:
		r.start()
	case *actor.Terminated:
		session := actorkit.SessionOf(msg.Who)
		r.watches.forget(session)
		r.remove("its connection has closed", func(m *member) bool { return m.session == session })
	case *actor.Stopping:
		r.subscriberFile.saveNow()
		r.slaveFile.saveNow()
	case *actor.Restarting, *actor.DeadLetterResponse:
	case proto.Message:
		answer := r.serve(msg)
		r.publish()
		ctx.Respond(answer)
	}
	r.publish()
	r.countMemory()
}

func (r *registry) start() {
	if r.ctx.KeepsFailing() && r.ctx.Since(r.rebuiltAt) > rebuildPause {
		r.rebuild()
	} else if !r.loaded {
		r.loadTables()
	}
	r.subscriberFile.resume(r.ctx)
	r.slaveFile.resume(r.ctx)
	r.ctx.Every(leaseSweep, func() {
		now := r.ctx.Now()
		r.remove("it has fallen silent", func(m *member) bool { return now.After(m.expires) })
		r.routes.departures.expire(now)
		if r.republish && now.Sub(r.rebuiltAt) > reregisterTime {
			r.republish = false
			maps.DeleteFunc(r.routes.wipes, func(name string, _ wipe) bool { return r.routes.groups[name] == nil })
			for topic := range r.watches.byTopic {
				r.routes.changed[topic] = true
			}
		}
		maps.DeleteFunc(r.duplicateWarned, func(_ string, at time.Time) bool { return now.Sub(at) > time.Minute })
		r.publish()
		r.routes.countBrokers()
		r.countMemory()
	})
	r.ctx.Every(time.Hour, func() {
		r.routes.histories.forget(r.ctx.Now())
		r.slaveFile.save(r.ctx)
		r.subscribers.forgetDeletions(r.ctx.Now())
	})
}

// loadTables begins with no routes, and with what the files say of subscribers and past slaves.
// The serials go on from the last tables', since they order the writes of a file.
func (r *registry) loadTables() {
	routes, subscribers := newRoutes(), newSubscriberTable(r.ctx.Rand().Uint64())
	routes.histories.serial, subscribers.serial = r.routes.histories.serial, r.subscribers.serial
	r.routes, r.subscribers, r.duplicateWarned = routes, subscribers, map[string]time.Time{}
	r.subscriberFile.load(r.ctx.Now())
	r.slaveFile.load(r.ctx.Now())
	r.loaded = true
}

// rebuild starts again from the files, as a new process would. A broker's next renewal is then
// answered "out of date", and it sends all its topics. No client would repeat its watches,
// so those are indexed anew, and told of their routes once the brokers have had time to return.
func (r *registry) rebuild() {
	r.Log.Warn("the name server keeps failing; it drops its routes, and the brokers will register again")
	wipes := r.routes.wipes // no broker would say that again
	r.loadTables()
	maps.Copy(r.routes.wipes, wipes)
	if values, err := loadValues(r.FS, r.ValuesPath); err == nil {
		r.values = values
	} else {
		r.Log.Warn("cannot read the key-value config again", "error", err)
	}
	r.watches = r.watches.rebuilt()
	r.rebuiltAt, r.republish = r.ctx.Now(), true
}

func (r *registry) serve(request proto.Message) proto.Message {
	switch msg := request.(type) {
	case *messages.Register:
		return r.register(msg)
	case *messages.Unregister:
		r.routes.unlist(msg.Node, r.ctx.Now())
		r.publishUsers()
		return &messages.Done{}
	case *messages.GetSharedUsers:
		return r.sharedUsers(msg.BrokerName)
	case *messages.SyncSubscribers:
		if all := r.subscribers.merge(msg.Subscribers, r.ctx.Now(), r.Budget.Catalog.LimitBytes()/2); !all {
			r.warnOfMemory("it leaves out groups that are new on a topic, so other brokers may not hear of them")
		}
		synced := r.subscribers.nextPage(msg)
		r.subscriberFile.save(r.ctx)
		return synced
	case *messages.FindSubscriber:
		record := r.subscribers.get(knowngroups.Key{Group: msg.Group, Topic: msg.Topic})
		return &messages.SubscriberFound{Subscriber: record, Shares: r.routes.shares(msg.Topic, r.ctx.Now())}
	case *messages.GetHistory:
		return r.routes.history(msg.BrokerName, r.ctx.Now())
	case *messages.GetRoute:
		if route := r.route(msg.Topic); len(route.Queues) > 0 {
			r.routes.addStandIns(route.Brokers, r.ctx.Now())
			return route
		}
		return messages.Errorf(messages.Error_NO_TOPIC, "No topic route info in name server for the topic: %.200s", msg.Topic)
	case *messages.WatchRoutes:
		return r.watch(msg)
	case *messages.GetCluster:
		cluster := r.routes.cluster(msg)
		r.routes.addStandIns(cluster.Brokers, r.ctx.Now())
		if msg.WithAbsent {
			cluster.Absent = r.routes.absent(r.ctx.Now())
		}
		return cluster
	case *local.GetRoster:
		return r.routes.roster(r.ctx.Now())
	case *messages.ForgetBroker:
		defer r.slaveFile.save(r.ctx)
		return r.routes.forget(msg, r.ctx.Now())
	case *messages.ListTopicNames:
		hidden := msg.Cluster == "" && r.HideAllTopics || msg.Cluster != "" && r.HideClusterTopics
		if hidden && !msg.System {
			return messages.Errorf(messages.Error_NO_PERMISSION, "this name server does not list its topics: see enableTopicList and enableAllTopicList")
		}
		return r.routes.topicNames(msg)
	case *messages.DeleteRoute:
		r.routes.deleteRoute(msg)
		return &messages.Done{}
	case *messages.SetWritable:
		return &messages.TopicCount{Count: int32(r.routes.setWritable(msg))}
	case *messages.PutValue:
		return actorkit.Outcome(r.values.edit(msg.Namespace, func(values map[string]string) { values[msg.Key] = msg.Value }))
	case *messages.DeleteValue:
		return actorkit.Outcome(r.values.edit(msg.Namespace, func(values map[string]string) { delete(values, msg.Key) }))
	case *messages.GetValues:
		return r.values.get(msg)
	case *messages.GetSettings:
		return &messages.Settings{Properties: r.Properties, Version: new(messages.DataVersion)}
	}
	return messages.Errorf(messages.Error_NOT_SUPPORTED, "%s is not supported by a name server", proto.MessageName(request))
}

func (r *registry) route(topic string) *messages.Route {
	route := r.routes.route(topic)
	if r.OrderedRoutes {
		route.OrderConfig = r.values.Table[orderNamespace][topic]
	}
	return route
}

func (r *registry) register(msg *messages.Register) proto.Message {
	node, session := msg.Node, actorkit.SessionOf(r.ctx.Sender())
	if node.GetName() == "" || node.GetAddress() == "" || node.GetId() < 0 {
		return messages.Errorf(messages.Error_BAD_REQUEST, "a broker needs a name, an address and an id of 0 or more")
	}
	if refusal := r.routes.admit(msg, r.Budget.Catalog.LimitBytes()); refusal != nil {
		r.warnOfMemory(refusal.Text)
		if listed := r.routes.member(node); listed != nil && listed.session == session { // it keeps the routes that it has
			listed.expires = r.ctx.Now().Add(listed.lease)
		}
		return refusal
	}
	before := *cmp.Or(r.routes.member(node), new(member))
	answer := r.routes.register(msg, session, r.ctx.Now())
	r.slaveFile.save(r.ctx)
	r.takeUsers(msg, answer)
	if answer.OutOfDate || answer.Superseded || before.session == session {
		return answer
	}
	r.ctx.Watch(session.PID())
	displaces := before.node != nil && before.node.Address != node.Address
	succeeds := before.node.GetLogId() == node.LogId && before.node.GetTerm() != node.Term // a later master of the same log
	if displaces && !succeeds && r.ctx.Since(r.duplicateWarned[node.Name]) > time.Minute {
		r.duplicateWarned[node.Name] = r.ctx.Now()
		r.Log.Warn("two brokers have the same name and id, and routes show only one; give each its own brokerName",
			"broker", node.Name, "id", node.Id, "address", node.Address, "other", before.node.Address)
	}
	return answer
}

func (r *registry) remove(reason string, gone func(*member) bool) {
	for _, m := range r.routes.remove(r.ctx.Now(), gone) {
		r.Log.Warn("a broker has left the routes", "broker", m.node.Name, "address", m.node.Address, "reason", reason)
		r.publishUsers()
	}
}
