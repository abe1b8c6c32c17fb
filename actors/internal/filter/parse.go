package filter

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/troupemq/troupe/messages"
)

// maxDepth bounds brackets and operators inside each other. A run of ANDs or of ORs is one level.
const maxDepth = 200

// parser reads the grammar of RocketMQ's SelectorParser. After its first error it
// sees only the end, so each rule winds up without checking for one.
type parser struct {
	expression string
	tokens     []token
	depth      int
	slots      map[string]int
	err        *messages.Error
}

func compileSQL(expression string) (Filter, *messages.Error) {
	p := &parser{expression: expression, slots: map[string]int{}}
	p.scan()
	root := p.or()
	if rest := p.peek(); rest.kind != endToken {
		p.fail(rest.at, "expected an operator or the end, found %v", rest)
	}
	root = p.condition(root)
	if p.err != nil {
		return nil, p.err
	}
	return &sql{root, p.slots, root.countConditions()}, nil
}

// fail notes a fault at a byte of the expression, unless there is an earlier one.
func (p *parser) fail(at int, format string, args ...any) {
	if p.err == nil {
		p.err = messages.Errorf(messages.Error_BAD_FILTER, "the SQL92 filter %.200q is wrong at character %d: %s",
			p.expression, utf8.RuneCountInString(p.expression[:at])+1, fmt.Sprintf(format, args...))
		p.tokens = []token{{kind: endToken}}
	}
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.peek()
	if t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

func (p *parser) accept(symbol string) bool {
	found := p.peek().is(symbol)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.fail(p.peek().at, "expected %q, found %v", symbol, p.peek())
	}
}

func (p *parser) tooDeep(at int) {
	p.fail(at, "the filter is nested deeper than the limit of %d levels", maxDepth)
}

func (p *parser) node(op operator, at int, operands ...*node) *node {
	n := &node{op: op, at: at, operands: operands}
	for _, operand := range operands {
		n.height = max(n.height, operand.height+1)
	}
	if n.height > maxDepth {
		p.tooDeep(at)
	}
	return n
}

// condition requires something that is true, false or unknown.
func (p *parser) condition(n *node) *node {
	if n.op == opProperty {
		return p.node(opAsCondition, n.at, n)
	}
	if !n.isCondition() {
		p.fail(n.at, "expected a condition, found a value")
	}
	return n
}

func (p *parser) or() *node  { return p.run("OR", opOr, p.and) }
func (p *parser) and() *node { return p.run("AND", opAnd, p.equality) }

func (p *parser) run(keyword string, op operator, operand func() *node) *node {
	first := operand()
	if !p.peek().is(keyword) {
		return first
	}
	operands := []*node{p.condition(first)}
	for p.accept(keyword) {
		operands = append(operands, p.condition(operand()))
	}
	return p.node(op, first.at, operands...)
}

func (p *parser) equality() *node {
	for left := p.comparison(); ; {
		var negated bool
		switch {
		case p.accept("IS"):
			negated = p.accept("NOT")
			p.expect("NULL")
			left = p.node(opIsNull, left.at, left)
		case p.peek().is("=") || p.peek().is("<>"):
			negated = p.next().is("<>")
			left = p.equal(left, p.comparison())
		default:
			return left
		}
		if negated {
			left = p.node(opNot, left.at, left)
		}
	}
}

func (p *parser) equal(left, right *node) *node {
	for _, n := range []*node{left, right} {
		if n.op == opConstant && n.constant.kind == null {
			p.fail(n.at, "nothing equals NULL; write IS NULL or IS NOT NULL")
		}
	}
	if left.op == opConstant && right.op == opConstant && left.isCondition() && !right.isCondition() {
		p.fail(right.at, "TRUE and FALSE cannot be compared with this value")
	}
	return p.node(opEqual, left.at, left, right)
}

var (
	orderings = map[string]operator{"<": opLess, "<=": opAtMost, ">": opGreater, ">=": opAtLeast}
	searches  = map[string]func(subject, text []byte) bool{"CONTAINS": bytes.Contains, "STARTSWITH": bytes.HasPrefix, "ENDSWITH": bytes.HasSuffix}
)

func (p *parser) comparison() *node {
	for left := p.unary(); ; {
		negated := p.accept("NOT")
		switch t := p.peek(); {
		case t.kind == symbolToken && orderings[t.text] != 0 && !negated:
			p.next()
			left = p.node(orderings[t.text], left.at, p.ordered(left), p.ordered(p.unary()))
		case t.kind == symbolToken && searches[t.text] != nil:
			p.next()
			left = p.node(opSearch, left.at, left)
			left.search = searches[t.text]
			left.constant.text = []byte(p.text())
		case p.accept("BETWEEN"):
			left = p.between(left, negated)
		case p.accept("IN"):
			left = p.in(left)
		case negated:
			p.fail(t.at, "expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH after NOT, found %v", t)
			return left
		default:
			return left
		}
		left.negated = negated
	}
}

// ordered requires something that may be a number.
func (p *parser) ordered(n *node) *node {
	switch {
	case n.op == opNot:
		p.fail(n.at, "NOT applies only to what follows it at once; write NOT (...)")
	case n.isCondition() || n.op == opConstant && !n.constant.isNumber():
		p.fail(n.at, "only numbers and properties can be ordered")
	}
	return n
}

func (p *parser) between(subject *node, negated bool) *node {
	p.ordered(subject)
	low := p.ordered(p.unary())
	p.expect("AND")
	high := p.ordered(p.unary())
	if !negated && low.constant.isNumber() && high.constant.isNumber() && order(opGreater, low.constant, high.constant).isTrue() {
		p.fail(low.at, "the lower bound of BETWEEN is above the upper one")
	}
	return p.node(opBetween, subject.at, subject, low, high)
}

func (p *parser) in(subject *node) *node {
	if subject.op != opProperty {
		p.fail(subject.at, "IN needs a property on its left")
	}
	n := p.node(opIn, subject.at, subject)
	p.expect("(")
	n.set = map[string]bool{p.text(): true}
	for p.accept(",") {
		n.set[p.text()] = true
	}
	p.expect(")")
	return n
}

func (p *parser) text() string {
	t := p.next()
	if t.kind != stringToken {
		p.fail(t.at, "expected a string in single quotes, found %v", t)
	}
	return t.text
}

func (p *parser) unary() *node {
	t := p.next()
	if p.depth > maxDepth {
		p.tooDeep(t.at)
		return new(node)
	}
	p.depth++
	defer func() { p.depth-- }()
	switch {
	case t.is("+"):
		return p.unary()
	case t.is("-"):
		return p.node(opNegate, t.at, p.unary())
	case t.is("NOT"):
		return p.node(opNot, t.at, p.condition(p.unary()))
	case t.is("("):
		inner := p.or()
		p.expect(")")
		return inner
	case t.kind == nameToken:
		if _, known := p.slots[t.text]; !known {
			p.slots[t.text] = len(p.slots)
		}
		return &node{op: opProperty, at: t.at, slot: p.slots[t.text]}
	}
	return &node{op: opConstant, at: t.at, constant: p.literal(t)}
}

func (p *parser) literal(t token) value {
	switch {
	case t.is("TRUE"), t.is("FALSE"):
		return truth(t.is("TRUE"))
	case t.is("NULL"):
	case t.kind == stringToken:
		return value{kind: text, text: []byte(t.text)}
	case t.kind != numberToken:
		p.fail(t.at, "expected a property or a value, found %v", t)
	case strings.ContainsAny(t.text, ".eE"):
		if fraction, err := strconv.ParseFloat(t.text, 64); err == nil {
			return value{kind: double, fraction: fraction}
		}
		p.fail(t.at, "the number %v is too large", t)
	default:
		whole, err := strconv.ParseInt(strings.TrimRight(t.text, "lL"), 10, 64)
		if err != nil {
			p.fail(t.at, "the number %v does not fit in 64 bits", t)
		}
		if whole <= math.MaxInt32 { // even with an L, as in RocketMQ's ConstantExpression
			return value{kind: integer, whole: whole}
		}
		return value{kind: long, whole: whole}
	}
	return value{}
}

type tokenKind uint8

const (
	endToken tokenKind = iota
	// symbolToken is an operator, a bracket, a comma, or a keyword in upper case.
	symbolToken
	nameToken
	numberToken
	stringToken
)

type token struct {
	kind tokenKind
	text string
	// at is the token's first byte in the expression.
	at int
}

func (t token) is(symbol string) bool { return t.kind == symbolToken && t.text == symbol }

func (t token) String() string {
	if t.kind == endToken {
		return "the end"
	}
	return fmt.Sprintf("%.40q", t.text)
}

var (
	keywords = []string{"AND", "BETWEEN", "CONTAINS", "ENDSWITH", "FALSE", "IN", "IS", "NOT", "NULL", "OR", "STARTSWITH", "TRUE"}

	blank         = regexp.MustCompile(`^(?:[ \t\n\r\f]+|--[^\n\r]*|/\*(?s:.*?)\*/)*`)
	namePattern   = regexp.MustCompile(`^[A-Za-z_$][A-Za-z0-9_$]*`)
	numberPattern = regexp.MustCompile(`^(?:(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+|(?:0|[1-9]\d*)[lL]?)`)
	stringPattern = regexp.MustCompile(`^'(?:[^']|'')*'`)
	symbolPattern = regexp.MustCompile(`^(?:<>|<=|>=|[=<>(),+-])`)
)

// scan splits the expression into tokens, of which the last is its end.
func (p *parser) scan() {
	for at := 0; ; {
		at += len(blank.FindString(p.expression[at:]))
		t, size := p.scanToken(at)
		p.tokens = append(p.tokens, t)
		if t.kind == endToken {
			return
		}
		at += size
	}
}

func (p *parser) scanToken(at int) (_ token, size int) {
	rest := p.expression[at:]
	if text := namePattern.FindString(rest); text != "" {
		if upper := strings.ToUpper(text); slices.Contains(keywords, upper) {
			return token{symbolToken, upper, at}, len(text)
		}
		return token{nameToken, text, at}, len(text)
	}
	if text := symbolPattern.FindString(rest); text != "" {
		return token{symbolToken, text, at}, len(text)
	}
	if text := numberPattern.FindString(rest); text != "" {
		return token{numberToken, text, at}, len(text)
	}
	if text := stringPattern.FindString(rest); text != "" {
		return token{stringToken, strings.ReplaceAll(text[1:len(text)-1], "''", "'"), at}, len(text)
	}
	switch first, _ := utf8.DecodeRuneInString(rest); {
	case first == '\'':
		p.fail(at, "the string has no closing quote")
	case first == '"':
		p.fail(at, "a string takes single quotes")
	case strings.HasPrefix(rest, "/*"):
		p.fail(at, "the comment has no end")
	case strings.HasPrefix(rest, "!="):
		p.fail(at, "write <> for !=")
	case rest != "":
		p.fail(at, "unexpected character %q", first)
	}
	return token{kind: endToken, at: at}, 0
}
