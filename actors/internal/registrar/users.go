package registrar

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/messages"
)

// trusts reports whether secrets may pass between this broker and a name server:
// one in the same process, or one that has to prove that it is a node before a link opens.
func (r *registrar) trusts(nameServer *actor.PID) bool {
	users := r.view.Settings().Users
	return users.Enforced && (users.ProvesNodes || r.isOwn(nameServer))
}

// addUsers puts the broker's users in a registration, if the name server may have them and does not yet.
func (r *registrar) addUsers(request *messages.Register, s *server) {
	users := r.view.Users()
	lacks := request.Scope == messages.Register_ALL || s.users != users
	if lacks && users != nil && s.failure == "" && r.trusts(s.pid) {
		request.Users, s.users = users.Shared(), users
	}
}

// fetchUsers asks the name servers in turn for another broker's users.
func (r *registrar) fetchUsers(request *messages.GetSharedUsers, nameServers []*actor.PID, failure *messages.Error, then func(proto.Message)) {
	switch {
	case len(nameServers) == 0 && failure == nil:
		then(messages.Errorf(messages.Error_BAD_REQUEST, "users are copied through a name server, which needs authenticationEnabled and a clusterSecret on all nodes"))
	case len(nameServers) == 0:
		then(failure)
	case !r.trusts(nameServers[0]):
		r.fetchUsers(request, nameServers[1:], failure, then)
	default:
		r.ctx.Ask(nameServers[0], request, FullTimeout, func(answer proto.Message) {
			if refusal := actorkit.Refusal(answer); refusal != nil {
				r.fetchUsers(request, nameServers[1:], refusal, then)
			} else {
				then(answer)
			}
		})
	}
}
