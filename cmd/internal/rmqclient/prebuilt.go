package rmqclient

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"
)

// The requests of the load generators are joined from prebuilt pieces, with no JSON library
// and no allocation, in the shape that the Java client writes. Topic names need no escaping.

// BodyBytes is the size of a generated message's body.
const BodyBytes = 1024

const (
	noiseBytes = 256 << 10
	loadTag    = "TagA"
)

// noise is the source of every generated body.
var noise = func() []byte {
	random := make([]byte, noiseBytes+BodyBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // cannot fail
	return random
}()

// ID names a generated message and decides its body, key and unique id.
type ID uint64

var lastSeries atomic.Uint64

// newSeries returns the first of 2^40 ids that nothing else in this process uses.
func newSeries() ID { return ID(lastSeries.Add(1) << 40) }

func (id ID) body() []byte { return noise[(id*0x9E3779B97F4A7C15>>32)%noiseBytes:][:BodyBytes] }

func (id ID) appendHex(out []byte) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(id))
	return hex.AppendEncode(out, raw[:])
}

// appendUniqueKey writes 32 characters, as many as real clients do.
func (id ID) appendUniqueKey(out []byte) []byte {
	return id.appendHex(append(out, "7F00000100000000"...))
}

func appendSend(out []byte, opaque int, queue Queue, id ID, bornUnixMillis int64) []byte {
	start := len(out)
	out = append(beginFrame(out), `{"code":310,"extFields":{"a":"`+clientGroup+`","b":"`...)
	out = append(out, queue.Topic...)
	out = appendNumber(out, `","c":"TBW102","d":"4","e":"`, int64(queue.ID))
	out = appendNumber(out, `","f":"0","g":"`, bornUnixMillis)
	out = id.appendHex(append(out, `","h":"0","i":"KEYS\u0001`...))
	out = id.appendUniqueKey(append(out, `\u0002UNIQ_KEY\u0001`...))
	out = append(out, `\u0002WAIT\u0001true\u0002TAGS\u0001`+loadTag+`\u0002","j":"0","k":"false","m":"false`...)
	return endFrame(endHeader(out, opaque), start, id.body())
}

func appendPull(out []byte, opaque int, queue Queue, offset int64, hold time.Duration) []byte {
	sysFlag := int64(pullHasSubscription)
	if hold > 0 {
		sysFlag |= pullMayBeHeld
	}
	start := len(out)
	out = appendNumber(beginFrame(out), `{"code":`, codePull)
	out = append(out, `,"extFields":{"consumerGroup":"`+clientGroup+`","topic":"`...)
	out = append(out, queue.Topic...)
	out = appendNumber(out, `","queueId":"`, int64(queue.ID))
	out = appendNumber(out, `","queueOffset":"`, offset)
	out = appendNumber(out, `","maxMsgNums":"`, pullBatch)
	out = appendNumber(out, `","sysFlag":"`, sysFlag)
	out = appendNumber(out, `","suspendTimeoutMillis":"`, hold.Milliseconds())
	out = append(out, `","commitOffset":"0","subscription":"*","subVersion":"0","expressionType":"TAG`...)
	return endFrame(endHeader(out, opaque), start, nil)
}

// endHeader closes the last field's value and the header.
func endHeader(out []byte, opaque int) []byte {
	out = appendNumber(out, `"},"flag":0,"language":"JAVA","opaque":`, int64(opaque))
	return append(appendNumber(out, `,"serializeTypeCurrentRPC":"JSON","version":`, clientVersion), '}')
}

func appendNumber(out []byte, before string, n int64) []byte {
	return strconv.AppendInt(append(out, before...), n, 10)
}
