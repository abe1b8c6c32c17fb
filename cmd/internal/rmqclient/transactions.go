package rmqclient

import (
	"errors"
	"fmt"
)

const (
	codeEndTransaction   = 37
	codeCheckTransaction = 39
)

// Outcome is a producer's decision on a transaction.
type Outcome int

// The outcomes that end a transaction.
const (
	Commit   Outcome = 8
	Rollback Outcome = 12
)

// Half is a message that waits for its transaction's outcome.
type Half struct {
	Body              string
	offset, logOffset int64
}

// Prepare sends a half message.
func (c *Conn) Prepare(queue Queue, body string) (Half, error) {
	sent, err := c.Send(queue, Message{Body: []byte(body), Properties: Fields{"TRAN_MSG": "true", "PGROUP": clientGroup}})
	return Half{body, sent.Offset, sent.LogOffset}, err
}

// End decides a transaction and, unlike the official clients, waits for the answer.
func (c *Conn) End(half Half, outcome Outcome) error {
	return c.do(codeEndTransaction, object{
		"producerGroup": clientGroup, "commitOrRollback": outcome, "fromTransactionCheck": "false", "msgId": "0",
		"tranStateTableOffset": half.offset, "commitLogOffset": half.logOffset,
	})
}

// OfferToBeChecked tells the broker that it may ask this connection about undecided transactions.
func (c *Conn) OfferToBeChecked() error {
	return c.askJSON(codeHeartbeat, nil, object{
		"clientID": c.LocalAddress(), "producerDataSet": []object{{"groupName": clientGroup}}, "consumerDataSet": []object{},
	}, nil)
}

// Check waits for the broker to ask about a transaction.
func (c *Conn) Check() (Half, error) {
	notice, err := c.Notice()
	if err != nil {
		return Half{}, err
	}
	records, err := DecodeRecords(notice.Body)
	if notice.Code != codeCheckTransaction || len(records) != 1 {
		return Half{}, errors.Join(err, fmt.Errorf("a request with code %d and %d records is no check", notice.Code, len(records)))
	}
	offset, offsetErr := notice.number("tranStateTableOffset")
	logOffset, logOffsetErr := notice.number("commitLogOffset")
	return Half{string(records[0].Body), offset, logOffset}, errors.Join(offsetErr, logOffsetErr)
}
