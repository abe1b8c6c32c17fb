package edge

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/messages"
)

var start = time.Unix(1000, 0)

func after(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func TestASendIsAdmittedWhileAnyCreditIsLeft(t *testing.T) {
	for name, c := range map[string]struct {
		own, others, untaken int64
		want                 Admission
	}{
		"one byte left":                       {own: 9, want: Admitted},
		"at the connection's limit":           {own: 10, want: MustWait},
		"at that limit with what is gathered": {own: 5, untaken: 5, want: MustWait},
		"a busy connection and the reserve":   {own: 1, others: 74, want: MustWait},
		"an idle connection and the reserve":  {others: 99, want: Admitted},
		"at the server's limit":               {others: 100, want: MustWait},
	} {
		server := NewCredits(CreditLimits{SendBytes: 10, ServerSendBytes: 100, ReservedSendBytes: 25, SendWait: time.Second})
		credit := server.Open(nil)
		credit.Take(c.own)
		server.Open(nil).Take(c.others)
		assert.Equal(t, c.want, credit.Admit(start, c.untaken), name)
	}
}

func TestAWaitInVainTurnsIntoRefusalsUntilCreditReturns(t *testing.T) {
	server, wakes := NewCredits(CreditLimits{SendBytes: 10, ServerSendBytes: 10, SendWait: 2 * time.Second}), 0
	holder, credit := server.Open(nil), server.Open(func() { wakes++ })
	holder.Take(10)
	assert.Equal(t, MustWait, credit.Admit(after(0), 0))
	assert.Equal(t, MustWait, credit.Admit(after(1), 0))
	assert.Equal(t, after(2), credit.WaitEnds())
	assert.Equal(t, Refused, credit.Admit(after(2), 0))
	assert.Equal(t, Refused, credit.Admit(after(9), 0))

	holder.Return(5)
	holder.Return(5)
	assert.Equal(t, 1, wakes)
	assert.Equal(t, Admitted, credit.Admit(after(9), 0))
	credit.Take(10)
	assert.Equal(t, MustWait, credit.Admit(after(9), 0), "the next wait is a whole one")

	credit.Close()
	assert.Zero(t, server.UsedBytes())
	assert.Equal(t, 1, wakes)
}

func TestACallIsRemovedOnceAndCountsUntilThen(t *testing.T) {
	var calls Calls[string]
	id := calls.Add(Call[string]{Kind: KindOf(&messages.Pull{HoldMs: 1}), Bytes: 7, State: "asked"})
	calls.SetState(id, "sent")
	assert.True(t, calls.Full(HeldPull, 1, 100))
	assert.True(t, calls.Full(HeldPull, 100, 7))
	assert.False(t, calls.Full(HeldPull, 2, 8))
	assert.False(t, calls.Full(KindOf(&messages.Pull{}), 1, 1))

	call, pending := calls.Remove(id)
	assert.True(t, pending)
	assert.Equal(t, "sent", call.State)
	calls.SetState(id, "late")
	_, pending = calls.Remove(id)
	assert.False(t, pending)
	assert.False(t, calls.Full(HeldPull, 1, 1))
}

func TestIDsWrapPastZeroAndThoseInUseAndKeepTheirOrder(t *testing.T) {
	calls := Calls[int]{lastID: math.MaxUint32 - 1}
	calls.Add(Call[int]{})
	calls.Add(Call[int]{Kind: Send})
	assert.Equal(t, []uint32{math.MaxUint32, 1}, calls.IDs())
	assert.Equal(t, []uint32{1}, calls.IDs(Send))
	calls.lastID = math.MaxUint32 - 1
	assert.EqualValues(t, 2, calls.NextID())
}

func TestCallsAreOverdueFromTheirDeadline(t *testing.T) {
	var calls Calls[int]
	late, soon := calls.Add(Call[int]{Deadline: after(9)}), calls.Add(Call[int]{Deadline: after(2)})
	calls.Add(Call[int]{Kind: HeldPull, Deadline: after(9)})
	assert.Equal(t, after(2), calls.Due())
	assert.Empty(t, calls.Overdue(after(1)))
	assert.Equal(t, []uint32{soon}, calls.Overdue(after(2)))

	calls.Hasten(after(3))
	assert.Equal(t, []uint32{late, soon}, calls.Overdue(after(3)), "one that was not removed is listed again")
	for _, id := range calls.IDs() {
		calls.Remove(id)
	}
	assert.Zero(t, calls.Due())
}

func TestABacklogPausesThenRefusesRecordsThenOverflows(t *testing.T) {
	limits := BacklogLimits{PauseReplyBytes: 10, PullReplyBytes: 20, CloseReplyBytes: 30}
	for _, c := range []struct {
		own, more int64
		want      [3]bool
	}{
		{own: 9},
		{own: 10, want: [3]bool{true, false, false}},
		{own: 5, more: 15, want: [3]bool{false, true, false}},
		{own: 30, want: [3]bool{true, true, true}},
	} {
		b := Backlog{Limits: limits}
		b.Add(c.own)
		assert.Equal(t, c.want, [3]bool{b.Paused(), b.Congested(c.more), b.Overflows(c.more)}, "%+v", c)
	}
	b := Backlog{Limits: limits}
	b.Add(11)
	assert.Equal(t, []bool{false, true, false}, []bool{b.Remove(1), b.Remove(1), b.Remove(1)})
}
