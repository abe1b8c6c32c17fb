package rmqclient

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// FilterOfNothing is an SQL92 filter of about a length. It has a condition for each 14 bytes, and no generated message meets one.
func FilterOfNothing(bytes int) string {
	return "TAGS='none'" + strings.Repeat(" OR TAGS='nil'", bytes/14)
}

// Flood keeps InFlight pulls under way on each connection, all from one offset of the first queue,
// with an SQL92 filter unless that is empty. When the load ends it leaves without their answers.
// The result's Messages are the offsets that the answers have moved on by.
func (l Load) Flood(ctx context.Context, offset int64, sql string) (Result, error) {
	fields := Fields{"consumerGroup": clientGroup, "topic": l.Queues[0].Topic, "queueId": strconv.Itoa(l.Queues[0].ID),
		"queueOffset": strconv.FormatInt(offset, 10), "maxMsgNums": strconv.Itoa(pullBatch), "sysFlag": strconv.Itoa(pullHasSubscription),
		"suspendTimeoutMillis": "0", "commitOffset": "0", "subVersion": "0", "subscription": "*", "expressionType": "TAG"}
	if sql != "" {
		fields["subscription"], fields["expressionType"] = sql, "SQL92"
	}
	header, err := json.Marshal(Frame{Code: codePull, Fields: fields, Language: "JAVA", Version: clientVersion})
	if err != nil {
		return Result{}, err
	}
	pull := endFrame(append(beginFrame(nil), header...), 0, nil)
	return l.onEachConnection(ctx, func(ctx context.Context, conn *Conn, _ int, result *Result) error {
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		err := conn.flood(pull, l.InFlight, offset, result)
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
}

// flood replaces each pull that is answered, until the socket fails.
func (c *Conn) flood(pull []byte, inFlight int, offset int64, result *Result) error {
	var out []byte
	for due := inFlight; ; due++ {
		if !c.frames.buffered() {
			for out = out[:0]; due > 0; due-- {
				out = append(out, pull...)
			}
			if _, err := c.socket.Write(out); err != nil {
				return err
			}
		}
		header, _, err := c.frames.next()
		if err != nil {
			return err
		}
		if code := scanNumber(header, keyCode); code == Success || code == PullAgain {
			result.Messages += int(scanNumber(header, keyNextOffset) - offset)
		} else {
			result.Refusals, result.Refusal = result.Refusals+1, fmt.Errorf("a pull was refused: %s", header)
		}
	}
}

var keyNextOffset = []byte(`nextBeginOffset":"`)
