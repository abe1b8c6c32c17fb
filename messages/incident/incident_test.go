package incident

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
)

func newLog() (*Log, *time.Time) {
	now := new(time.Unix(0, 0))
	return NewLog(func() time.Time { return *now }), now
}

func TestAnIncidentIsForgottenAfterItsLastRepeat(t *testing.T) {
	for kind, kept := range map[messages.Incident_Kind]time.Duration{messages.Incident_NO_MEMORY: 10 * time.Minute, messages.Incident_COMMIT_AFTER_ROLLBACK: 24 * time.Hour} {
		log, now := newLog()
		for _, detail := range []string{"first", "last"} {
			log.Note(kind, "shop", detail)
			*now = now.Add(kept)
		}
		want := &messages.Incident{Kind: kind, Subject: "shop", Detail: "last", Count: 2, AgoMs: kept.Milliseconds()}
		assert.True(t, proto.Equal(want, log.Recent().Incidents[0]), "%v", log.Recent())
		*now = now.Add(time.Second)
		assert.Empty(t, log.Recent().Incidents)
		assert.EqualValues(t, 2, log.Total(kind))
	}
}

func TestACrowdIsCountedInOneRowAndHidesNoOtherKind(t *testing.T) {
	log, now := newLog()
	for i := range 1000 {
		log.NoteUnsupported("client "+strconv.Itoa(i), "remoting 1", "no")
	}
	log.NoteUnsupported("client 0", "remoting 1", "no")
	log.Note(messages.Incident_NO_MEMORY, "replies", "")
	recent := log.Recent().Incidents
	require.Len(t, recent, MaxPerKind+2)
	assert.Empty(t, recent[0].Subject)
	assert.EqualValues(t, 1000-MaxPerKind, recent[0].Count)
	assert.EqualValues(t, 2, recent[1].Count)
	assert.Equal(t, "replies", recent[MaxPerKind+1].Subject)

	*now = now.Add(time.Hour)
	log.NoteUnsupported("newcomer", "remoting 1", "no")
	assert.Equal(t, "newcomer", log.Recent().Incidents[0].Subject)
}

func TestAPeersTextIsCutAndMadePrintable(t *testing.T) {
	log, _ := newLog()
	log.NoteUnsupported("\x1b[2J\n\xff", strings.Repeat("订", 1<<20), strings.Repeat("x", 1<<20))
	recent := log.Recent()
	assert.Equal(t, "?[2J?\uFFFD", recent.Incidents[0].Subject)
	encoded, err := proto.Marshal(recent)
	require.NoError(t, err)
	assert.Less(t, len(encoded), 3*MaxTextBytes)
}
