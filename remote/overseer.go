package remote

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

// OverseerTarget is the target on a name server's port that takes operators' requests.
const OverseerTarget = "overseer"

var overseerAccepts = []proto.Message{
	&messages.GetOverview{},
	&messages.ShowActors{},
	&messages.Diagnose{},
	&messages.ListTopics{},
	&messages.ShowTopic{},
	&messages.SaveTopic{},
	&messages.DropTopic{},
	&messages.ListGroups{},
	&messages.ShowGroup{},
	&messages.ResetGroup{},
	&messages.DropGroup{},
	&messages.FindLetters{},
	&messages.ShowLetter{},
	&messages.SendLetter{},
	&messages.ListDeadLetters{},
	&messages.Redrive{},
	&messages.ListTimers{},
	&messages.ListUndecided{},
	&messages.Settle{},
}
