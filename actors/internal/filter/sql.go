package filter

import (
	"bytes"

	"github.com/troupemq/troupe/messages"
)

// sql is an SQL92 filter. Matching reads a message's properties once, and allocates
// only for more than usualProperties names, or for a number that is malformed or very long.
type sql struct {
	root *node
	// slots numbers the properties that the filter names.
	slots map[string]int
}

const usualProperties = 16

func (s *sql) MayMatch(int32) bool { return true }

func (s *sql) Matches(record messages.Record) bool {
	properties := append(make([][]byte, 0, usualProperties), make([][]byte, len(s.slots))...)
	for name, content := range record.Properties().All() {
		if slot, named := s.slots[string(name)]; named {
			properties[slot] = content
		}
	}
	return s.root.evaluate(properties).isTrue()
}

type operator uint8

const (
	opConstant operator = iota
	opProperty
	opNegate
	// The rest are conditions.
	opAsCondition
	opNot
	opAnd
	opOr
	opIsNull
	opEqual
	opLess
	opAtMost
	opGreater
	opAtLeast
	opBetween
	opIn
	opContains
	opStartsWith
	opEndsWith
)

type node struct {
	op operator
	// negated is the NOT of NOT BETWEEN, NOT IN, NOT CONTAINS and the like.
	negated  bool
	operands []*node
	// constant is a literal, or holds the text to search for.
	constant value
	slot     int
	set      map[string]bool
	// The parser keeps the node's first byte, and the levels beneath it.
	at, height int
}

func (n *node) isCondition() bool {
	return n.op >= opAsCondition || n.op == opConstant && (n.constant.kind == null || n.constant.kind == boolean)
}

// evaluate goes from left to right and stops once the result is known, which decides
// whether a failed conversion is reached.
func (n *node) evaluate(properties [][]byte) value {
	switch n.op {
	case opConstant:
		return n.constant
	case opProperty:
		if content := properties[n.slot]; content != nil {
			return value{kind: text, text: content}
		}
		return value{}
	case opAnd, opOr:
		result := truth(n.op == opAnd)
		for _, operand := range n.operands {
			if result = join(n.op, result, operand.evaluate(properties)); decides(n.op, result) {
				break
			}
		}
		return result
	case opContains, opStartsWith, opEndsWith:
		if len(n.constant.text) == 0 {
			return truth(false)
		}
	}
	subject := n.operands[0].evaluate(properties)
	switch {
	case subject.kind == failure:
		return subject
	case n.op == opIsNull:
		return truth(subject.kind == null)
	case n.op == opEqual:
		return equal(subject, n.operands[1].evaluate(properties))
	case n.op >= opContains:
		return truth(subject.kind == text && n.finds(subject.text) != n.negated)
	case subject.kind == null:
		return subject
	}
	switch n.op {
	case opNegate:
		return subject.negative()
	case opAsCondition: // a property is text, and so never true by itself
		return truth(false)
	case opNot:
		return truth(!subject.isTrue())
	case opIn:
		return truth(n.set[string(subject.text)] != n.negated)
	case opBetween:
		return n.between(subject, properties)
	default:
		return order(n.op, subject, n.operands[1].evaluate(properties))
	}
}

func (n *node) finds(subject []byte) bool {
	switch n.op {
	case opStartsWith:
		return bytes.HasPrefix(subject, n.constant.text)
	case opEndsWith:
		return bytes.HasSuffix(subject, n.constant.text)
	default:
		return bytes.Contains(subject, n.constant.text)
	}
}

func (n *node) between(subject value, properties [][]byte) value {
	low, both, high := opAtLeast, opAnd, opAtMost
	if n.negated {
		low, both, high = opLess, opOr, opGreater
	}
	first := order(low, subject, n.operands[1].evaluate(properties))
	if decides(both, first) {
		return first
	}
	return join(both, first, order(high, subject, n.operands[2].evaluate(properties)))
}

// decides reports whether an operand of AND or OR is the result, whatever follows.
func decides(op operator, v value) bool {
	return v.kind == failure || v.kind == boolean && v.isTrue() == (op == opOr)
}

// join is AND or OR, after a left side that does not decide.
func join(op operator, left, right value) value {
	if left.kind == null && !decides(op, right) {
		return left
	}
	return right
}
