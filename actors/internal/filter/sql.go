package filter

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"strconv"

	"github.com/troupemq/troupe/messages"
)

// sql is an SQL92 filter. Matching reads a message's properties once, and allocates
// only for more than usualProperties names, or for a number that is malformed or very long.
type sql struct {
	root *node
	// slots numbers the properties that the filter names.
	slots      map[string]int
	conditions int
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
	opSearch
)

type node struct {
	op operator
	// negated is the NOT of NOT BETWEEN, NOT IN, NOT CONTAINS and the like.
	negated  bool
	operands []*node
	// constant is a literal, or holds the text to search for.
	constant value
	search   func(subject, text []byte) bool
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
			result = join(n.op, result, operand.evaluate(properties))
			if decides(n.op, result) {
				break
			}
		}
		return result
	case opSearch:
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
	case n.op == opSearch:
		return truth(subject.kind == text && n.search(subject.text, n.constant.text) != n.negated)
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

// kind is a type of RocketMQ's ComparisonExpression, whose conversions the functions below follow.
type kind uint8

const (
	null kind = iota
	// failure is the result of a failed conversion. It rejects the message.
	failure
	boolean
	text
	integer // 32 bits
	long
	double
)

type value struct {
	kind kind
	// whole is an integer or a long, or 1 for true.
	whole    int64
	fraction float64
	text     []byte
}

var failed = value{kind: failure}

func truth(holds bool) value {
	if holds {
		return value{kind: boolean, whole: 1}
	}
	return value{kind: boolean}
}

func (v value) isTrue() bool   { return v.kind == boolean && v.whole == 1 }
func (v value) isNumber() bool { return v.kind >= integer }

// negative is null for all but a number, and so for a property too.
func (v value) negative() value {
	if !v.isNumber() {
		return value{}
	}
	return value{kind: v.kind, whole: -v.whole, fraction: -v.fraction}
}

func (v value) float() float64 {
	if v.kind == double {
		return v.fraction
	}
	return float64(v.whole)
}

// as converts text to another kind, and leaves any other value as it is.
func (v value) as(target kind) value {
	if v.kind != text {
		return v
	}
	switch target {
	case boolean:
		return truth(bytes.EqualFold(v.text, []byte("true")))
	case integer, long:
		whole, err := strconv.ParseInt(string(v.text), 10, 64)
		if err != nil || target == integer && whole != int64(int32(whole)) {
			return failed
		}
		return value{kind: target, whole: whole}
	case double:
		return parseDouble(v.text)
	}
	return v
}

// parseDouble takes what Java's Double.valueOf takes.
func parseDouble(number []byte) value {
	number = bytes.TrimFunc(number, func(c rune) bool { return c <= ' ' })
	unsigned := number
	if len(number) > 0 && (number[0] == '+' || number[0] == '-') {
		unsigned = number[1:]
	}
	switch {
	case string(unsigned) == "NaN":
		return value{kind: double, fraction: math.NaN()}
	case string(unsigned) == "Infinity":
	case len(unsigned) == 0 || unsigned[0] > '9' || bytes.IndexByte(unsigned, '_') >= 0:
		return failed
	case bytes.ContainsAny(number[len(number)-1:], "dDfF"):
		number = number[:len(number)-1]
	}
	fraction, err := strconv.ParseFloat(string(number), 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return failed
	}
	return value{kind: double, fraction: fraction}
}

// compareNumbers is Java's compareTo, in which NaN is the greatest, and -0.0 is below 0.0.
func compareNumbers(a, b value) int {
	if a.kind != double && b.kind != double {
		return cmp.Compare(a.whole, b.whole)
	}
	x, y := a.float(), b.float()
	switch {
	case math.IsNaN(x) || math.IsNaN(y):
		return cmp.Compare(y, x)
	case x == y:
		return cmp.Compare(math.Copysign(1, x), math.Copysign(1, y))
	default:
		return cmp.Compare(x, y)
	}
}

func equal(a, b value) value {
	switch {
	case b.kind == failure || a.kind == boolean && b.kind == text: // RocketMQ converts to a boolean on the left only
		return failed
	case a.kind == null && b.kind != null:
		return a
	}
	a, b = a.as(b.kind), b.as(a.kind)
	switch {
	case a.kind == failure || b.kind == failure:
		return failed
	case a.isNumber() && b.isNumber():
		return truth(compareNumbers(a, b) == 0)
	default:
		return truth(a.kind == b.kind && a.whole == b.whole && bytes.Equal(a.text, b.text))
	}
}

// order compares a number or text with a value that is no boolean.
func order(op operator, a, b value) value {
	if b.kind == null || b.kind == failure {
		return b
	}
	if b.kind == text && a.kind == text {
		a, b = a.as(double), b.as(double)
	}
	a, b = a.as(b.kind), b.as(a.kind)
	if a.kind == failure || b.kind == failure {
		return failed
	}
	switch sign := compareNumbers(a, b); op {
	case opLess:
		return truth(sign < 0)
	case opAtMost:
		return truth(sign <= 0)
	case opGreater:
		return truth(sign > 0)
	default:
		return truth(sign >= 0)
	}
}
