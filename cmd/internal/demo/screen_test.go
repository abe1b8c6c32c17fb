package demo

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestATreeShowsEachKindOnceWithItsRestarts(t *testing.T) {
	node := tree{line{{"n0", strong}}, []*messages.Actors_Row{
		{Path: "broker", Kind: "broker", Actors: 1},
		{Path: "broker/admin", Kind: "admin", Depth: 1, Actors: 1},
		{Path: "broker/persistence", Kind: "persistence", Depth: 1, Actors: 1},
		{Path: "broker/persistence/flush", Kind: "flush", Depth: 2, Actors: 1},
		{Path: "broker/persistence/writer", Kind: "writer", Depth: 2, Actors: 1, Restarts: 2},
		{Path: "broker/queue*", Kind: "queue", Depth: 1, Actors: 4, Restarts: 1},
		{Path: "broker/queue/orders/0", Kind: "queue", Depth: 2, Actors: 1, Restarts: 1},
	}}
	var out strings.Builder
	(&Screen{Out: &out}).print(sideBySide([]tree{node, {title: line{{"n1 down", bad}}}}, 40, true)...)
	require.Equal(t, `n0                  n1 down
broker
├─ persistence
│  ├─ flush
│  └─ writer ↻2
└─ queue ×4 ↻1
`, out.String())
}

func TestThePanelFitsItsTerminalAndLeavesOnlyTheStory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		screen := &Screen{Out: &out, Size: func() (int, int) { return 6, 4 }}
		stop := screen.animate(func(int) []line { return []line{{{"too long", plain}}, {{"two", good}}, {{"too many", plain}}} })
		time.Sleep(frameTime / 2)
		screen.print(line{{"story", plain}})
		stop()
		const up = "\r\x1b[2A"
		require.Equal(t, "too l\ntwo\n"+up+"story\x1b[K\ntoo l\x1b[K\ntwo\x1b[K\n\x1b[J"+up+"\x1b[J", out.String())
	})
}
