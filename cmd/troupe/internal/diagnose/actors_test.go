package diagnose

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestOneOfManyIsShownAsPartOfItsSharedRow(t *testing.T) {
	rows := actorRows(serverAddress{}, &messages.Actors{Rows: []*messages.Actors_Row{
		{Path: "broker/queue*", Kind: "queue", Depth: 1},
		{Path: "broker/queue/orders/0$b", Kind: "queue", Depth: 2, IncludedIn: "broker/queue*", Label: "orders/0"}}})
	require.Equal(t, []string{"  queue*", "    of which orders/0"}, []string{rows[0].line, rows[1].line})
	require.Equal(t, "broker/queue*", rows[1].IncludedIn)
}
