package filter

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"strconv"
)

// kind is a type of RocketMQ's ComparisonExpression, whose conversions this file follows.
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
	default:
		return v
	}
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
	} else {
		a, b = a.as(b.kind), b.as(a.kind)
	}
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
