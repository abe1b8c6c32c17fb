package display

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAFigureIsMarkedAsABound(t *testing.T) {
	bound := Bound{AtLeast: true}
	assert.Equal(t, "at least 3", bound.Mark(Optional(new(int64(3)))))
	assert.Equal(t, "-", bound.Mark(Optional[int64](nil)))
}
