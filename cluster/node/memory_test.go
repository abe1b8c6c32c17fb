package node

import (
	"math"
	"runtime/debug"
	"testing"

	"github.com/pbnjay/memory"
	"github.com/stretchr/testify/assert"
)

func TestANodesMemoryIsItsLimitOrElseTheMachines(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	assert.EqualValues(t, memory.TotalMemory(), memoryBytes())
	debug.SetMemoryLimit(192 << 20)
	assert.EqualValues(t, 192<<20, memoryBytes())
}
