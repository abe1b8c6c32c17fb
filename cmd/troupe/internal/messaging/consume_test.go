package messaging

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAPlainConditionIsTakenForSQL(t *testing.T) {
	for _, sql := range []string{"amount > 100", "a='x||y'", "a is not null", "a IN ('x')", "a between 1 and 2", "a CONTAINS 'x'"} {
		assert.True(t, looksLikeSQL(sql), sql)
	}
	for _, tags := range []string{"", "*", "paid", "paid || refunded", "a=1 || a=2", "in stock", "salt and pepper"} {
		assert.False(t, looksLikeSQL(tags), tags)
	}
}
