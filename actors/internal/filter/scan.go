package filter

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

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

// syntaxError is a fault at a byte of an expression.
type syntaxError struct {
	at     int
	reason string
}

func errorAt(at int, format string, args ...any) *syntaxError {
	return &syntaxError{at, fmt.Sprintf(format, args...)}
}

var (
	keywords = []string{"AND", "BETWEEN", "CONTAINS", "ENDSWITH", "FALSE", "IN", "IS", "NOT", "NULL", "OR", "STARTSWITH", "TRUE"}

	blank         = regexp.MustCompile(`^(?:[ \t\n\r\f]+|--[^\n\r]*|/\*(?s:.*?)\*/)*`)
	namePattern   = regexp.MustCompile(`^[A-Za-z_$][A-Za-z0-9_$]*`)
	numberPattern = regexp.MustCompile(`^(?:(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+|(?:0|[1-9]\d*)[lL]?)`)
	stringPattern = regexp.MustCompile(`^'(?:[^']|'')*'`)
	symbolPattern = regexp.MustCompile(`^(?:<>|<=|>=|[=<>(),+-])`)
)

// scan splits an SQL92 expression. The last token is its end.
func scan(expression string) ([]token, *syntaxError) {
	var tokens []token
	for at := 0; ; {
		at += len(blank.FindString(expression[at:]))
		if at == len(expression) {
			return append(tokens, token{at: at}), nil
		}
		t, size, err := scanToken(expression[at:], at)
		if err != nil {
			return nil, err
		}
		tokens, at = append(tokens, t), at+size
	}
}

func scanToken(rest string, at int) (_ token, size int, _ *syntaxError) {
	if text := namePattern.FindString(rest); text != "" {
		if upper := strings.ToUpper(text); slices.Contains(keywords, upper) {
			return token{symbolToken, upper, at}, len(text), nil
		}
		return token{nameToken, text, at}, len(text), nil
	}
	if text := symbolPattern.FindString(rest); text != "" {
		return token{symbolToken, text, at}, len(text), nil
	}
	if text := numberPattern.FindString(rest); text != "" {
		return token{numberToken, text, at}, len(text), nil
	}
	if text := stringPattern.FindString(rest); text != "" {
		return token{stringToken, strings.ReplaceAll(text[1:len(text)-1], "''", "'"), at}, len(text), nil
	}
	switch first, _ := utf8.DecodeRuneInString(rest); {
	case first == '\'':
		return token{}, 0, errorAt(at, "the string has no closing quote")
	case first == '"':
		return token{}, 0, errorAt(at, "a string takes single quotes")
	case strings.HasPrefix(rest, "/*"):
		return token{}, 0, errorAt(at, "the comment has no end")
	case strings.HasPrefix(rest, "!="):
		return token{}, 0, errorAt(at, "write <> for !=")
	default:
		return token{}, 0, errorAt(at, "unexpected character %q", first)
	}
}
