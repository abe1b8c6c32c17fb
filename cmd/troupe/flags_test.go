package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNameServerComesFromTheFlagThenTheEnvironment(t *testing.T) {
	t.Setenv("NAMESRV_ADDR", "")
	assert.Equal(t, "127.0.0.1:9876", new(nameServers).addresses())
	t.Setenv("NAMESRV_ADDR", "127.0.0.1:1")
	assert.Equal(t, "127.0.0.1:1", new(nameServers).addresses())
	assert.Equal(t, "127.0.0.1:2", (&nameServers{flag: "127.0.0.1:2"}).addresses())
}

func TestOnlyAPlainConditionIsTakenForSQL(t *testing.T) {
	for _, sql := range []string{"amount > 100", "a='x||y'", "a is not null", "a IN ('x')", "a between 1 and 2", "a CONTAINS 'x'"} {
		assert.True(t, plainlySQL(sql), sql)
	}
	for _, tags := range []string{"", "*", "paid", "paid || refunded", "a=1 || a=2", "in stock", "salt and pepper"} {
		assert.False(t, plainlySQL(tags), tags)
	}
}
