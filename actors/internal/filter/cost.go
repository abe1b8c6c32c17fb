package filter

import "time"

// What one SQL92 condition takes, roughly. It may search, hash or parse the whole of a property.
const (
	conditionCost            = 80 * time.Nanosecond
	propertyBytesANanosecond = 8
)

// Cost estimates the processor time that a filter, which may be nil, takes
// for one message with so many bytes of properties. It is 0 for tags.
func Cost(f Filter, propertyBytes int) time.Duration {
	if f == nil {
		return 0
	}
	return time.Duration(f.Conditions()) * (conditionCost + time.Duration(propertyBytes/propertyBytesANanosecond))
}

func (*tags) Conditions() int { return 0 }

func (s *sql) Conditions() int { return s.conditions }

func (n *narrowed) Conditions() (count int) {
	for _, f := range n.required {
		count += f.Conditions()
	}
	for _, s := range n.spans {
		if s.compiled != nil && (n.retries || s.From < s.To) {
			count += s.compiled.Conditions()
		}
	}
	return count
}

// countConditions counts those at a node and beneath it. AND and OR only join others.
func (n *node) countConditions() (count int) {
	if n.isCondition() && n.op != opAnd && n.op != opOr {
		count = 1
	}
	for _, operand := range n.operands {
		count += operand.countConditions()
	}
	return count
}
