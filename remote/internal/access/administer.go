package access

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
)

// administer checks a request that is for admins. A policy can open some of those to a normal user, with
// the actions that RocketMQ asks for. The rest, such as those that reach every message, stay with super users.
func (r rights) administer(request proto.Message) *messages.Error {
	if m, ok := request.(*messages.ChangeUser); ok && r.account != nil {
		return r.changeUser(m)
	}
	if r.account == nil || r.admin || !r.isUser() {
		return r.requireAdmin()
	}
	switch m := request.(type) {
	case *messages.PutTopic:
		return r.topic(m.Topic.GetName(), acl.Create)
	case *messages.SaveTopic:
		return r.topic(m.Name, acl.Create)
	case *messages.DeleteTopic:
		return r.topic(m.Name, acl.Delete)
	case *messages.DropTopic:
		return r.topic(m.Name, acl.Delete)
	case *messages.DeleteRoute:
		return r.topic(m.Topic, acl.Delete)
	case *messages.PutGroup:
		return r.group(m.Group.GetName(), acl.Create)
	case *messages.SaveGroup:
		return r.group(m.Name, acl.Create)
	case *messages.DeleteGroup:
		return r.group(m.Name, acl.Delete)
	case *messages.DropGroup:
		return r.group(m.Name, acl.Delete)
	case *messages.SetConsumeMode:
		return r.group(m.Group, acl.Create|acl.Update)
	case *messages.InspectConsumer:
		return r.group(m.Group, acl.Get)
	case *messages.ResetGroup:
		if m.Topic != "" && !holdsCopies(m.Topic) {
			return cmp.Or(r.group(m.Group, acl.Update), r.topic(m.Topic, acl.Update))
		}
	case *messages.GetTopics, *messages.ListTopics:
		return r.list(acl.Topic)
	case *messages.GetGroups, *messages.ListGroups:
		return r.list(acl.Group)
	case *messages.ShowTopic:
		return r.orCluster(r.topic(m.Name, acl.Get))
	case *messages.ShowGroup:
		return r.orCluster(r.group(m.Name, acl.Get))
	case *messages.ShowGroupSettings:
		return r.orCluster(r.group(m.Name, acl.Get))
	case *messages.ListUsers, *messages.GetSettings, *messages.GetRuntime, *messages.GetReplicas, *messages.GetActors, *messages.GetProducers,
		*messages.GetConsumeModes, *messages.GetProgress, *messages.GetOverview, *messages.ShowActors, *messages.Diagnose:
		return r.cluster(acl.Get)
	case *messages.UpdateSettings, *messages.SetWritable, *messages.PutValue, *messages.DeleteValue,
		*messages.Promote, *messages.AddMember, *messages.RemoveMember, *messages.TransferLeader, *messages.MoveLeader,
		*messages.DrainBroker, *messages.ForgetBroker:
		return r.cluster(acl.Update)
	}
	return r.requireAdmin()
}

// changeUser leaves it to the broker to keep a normal user away from super users, since only its ledger knows who is one.
func (r rights) changeUser(m *messages.ChangeUser) *messages.Error {
	refusal := r.requireAdmin()
	if refusal != nil && r.isUser() {
		refusal = r.cluster(acl.Update)
	}
	if refusal != nil {
		return refusal
	}
	hidden := r.caller.guard.directory().files.byKey[m.Name] != nil
	if hidden && m.Operation != messages.ChangeUser_DELETE {
		return messages.Errorf(messages.Error_BAD_REQUEST, "%.300q is an account of plain_acl.yml, which hides a user of that name: change it in that file", m.Name)
	}
	return nil
}

// cluster wants an action on each cluster that the node acts on.
func (r rights) cluster(wanted acl.Actions) *messages.Error {
	if len(r.clusters) == 0 {
		return r.requireAdmin()
	}
	for _, name := range r.clusters {
		if refusal := r.require(acl.Resource{Kind: acl.Cluster, Name: name}, wanted); refusal != nil {
			return refusal
		}
	}
	return nil
}

// list wants the right to list all the resources of a kind.
func (r rights) list(kind acl.Kind) *messages.Error {
	return r.orCluster(r.require(acl.Resource{Kind: kind}, acl.List))
}

// orCluster lifts a refusal to show something, for a user that may see the whole cluster.
func (r rights) orCluster(refusal *messages.Error) *messages.Error {
	if r.cluster(acl.Get) == nil {
		return nil
	}
	return refusal
}
