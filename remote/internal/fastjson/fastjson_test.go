package fastjson

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type queue struct {
	Topic string `json:"topic"`
	ID    int    `json:"queueId"`
}

type queueKey queue

func (q *queueKey) UnmarshalText(text []byte) error { return json.Unmarshal(text, (*queue)(q)) }

const dialect = `{"addrs":{0:"a:1",-2:"b:2"},"offsets":{{"topic":"t}:,\"","queueId":0}:5,{"topic":"u","queueId":1}:7},"list":[{},{"a":0,"b":{1:2}}]}`

func TestKeysAreWrittenBare(t *testing.T) {
	got, err := Marshal(Pairs{}.
		With("addrs", Pairs{}.With(0, "a:1").With(-2, "b:2")).
		With("offsets", Pairs{}.With(queue{`t}:,"`, 0}, 5).With(queue{"u", 1}, 7)).
		With("list", []Object{nil, {"b": Pairs{{1, 2}}, "a": 0}}))
	require.NoError(t, err)
	require.Equal(t, dialect, string(got))
}

func TestBareKeysAreRead(t *testing.T) {
	var got struct {
		Addrs   map[int64]string
		Offsets map[queueKey]int64
	}
	require.NoError(t, Unmarshal([]byte(dialect), &got))
	require.Equal(t, map[int64]string{0: "a:1", -2: "b:2"}, got.Addrs)
	require.Equal(t, map[queueKey]int64{{`t}:,"`, 0}: 5, {"u", 1}: 7}, got.Offsets)

	var spaced map[int]int
	require.NoError(t, Unmarshal([]byte("{\r\n\t1 : 2, \"3\":4 }"), &spaced))
	require.Equal(t, map[int]int{1: 2, 3: 4}, spaced)
}

func TestNestingIsLimited(t *testing.T) {
	nested := func(depth int) []byte { return []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth)) }
	require.NoError(t, Unmarshal(nested(maxDepth), new(any)))
	require.ErrorContains(t, Unmarshal(nested(maxDepth+1), new(any)), "nested deeper")
}

func FuzzUnmarshal(f *testing.F) {
	f.Add([]byte(dialect))
	f.Add([]byte(`{"a":[1,{"b":"\\"}], "c" : null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, want any
		err := Unmarshal(data, &got)
		if json.Unmarshal(data, &want) == nil && bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) <= maxDepth {
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}
