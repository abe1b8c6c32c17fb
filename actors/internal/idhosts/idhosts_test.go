package idhosts

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/messages"
)

func TestTheEarliestHostIsForgottenAndStaysSo(t *testing.T) {
	var known *messages.IdHosts
	for i := range int64(Max + 1) {
		known = Merge(known, One(fmt.Sprint("10.0.0.1:", i+1), i))
	}
	require.Len(t, known.TakenMs, Max)
	require.False(t, Has(known, "10.0.0.1:1"))
	require.True(t, Has(known, "10.0.0.1:2"))
	require.Same(t, known, Merge(known, One("10.0.0.1:1", 0)))
	require.Same(t, known, Merge(known, One("broker.example:1", 1000)), "no offset id holds a name")
}
