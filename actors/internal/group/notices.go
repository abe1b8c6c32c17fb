package group

import (
	"time"

	"github.com/troupemq/troupe/messages"
)

// Every member that is told to rebalance asks for the whole list. So a large group is told
// of the first change at once, and then of all that happens during a pause together.
const (
	// A group of up to this many members is told of each change at once.
	smallGroup = 32
	// The pause grows with the group, which thus gets about a thousand notices a second at most.
	noticePausePerMember = time.Millisecond
	// RocketMQ's clients rebalance every 20 s, whether they are told to or not.
	longestNoticePause = 10 * time.Second
)

// notify makes the members rebalance after a change among them.
func (g *group) notify() {
	g.membersChangedAt, g.conflictsDue = g.ctx.Now(), true
	g.promptRebalance()
}

// promptRebalance tells the members to rebalance, now or at the end of the pause.
func (g *group) promptRebalance() {
	g.noticesDue = true
	g.sendNotices()
}

// sendNotices sends those that are due, unless the pause after the last ones is still running.
func (g *group) sendNotices() {
	size := len(g.members.bySession)
	if !g.noticesDue || size > smallGroup && g.noticePause.Pending() {
		return
	}
	if group := g.View.Group(g.Name); group == nil || group.Config.NotifyMembers {
		notice := &messages.MembersChanged{Group: g.Name}
		for _, m := range g.members.sorted() {
			if !m.client.Grpc { // that API has no such notice
				g.ctx.Send(m.session.PID(), notice)
			}
		}
	}
	if g.conflictsDue {
		g.reportConflicts()
	}
	g.noticesDue, g.conflictsDue = false, false
	g.noticePause.Stop()
	if size > smallGroup {
		g.noticePause = g.ctx.After(min(time.Duration(size)*noticePausePerMember, longestNoticePause), g.sendNotices)
	}
}
