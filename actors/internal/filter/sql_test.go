package filter_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/internal/filter"
	"github.com/troupemq/troupe/messages"
)

func compileSQL(expression string) (filter.Filter, *messages.Error) {
	return filter.Compile(&messages.Subscription{Language: messages.Subscription_SQL92, Expression: expression})
}

func recordWith(properties map[string]string) messages.Record {
	fields := &messages.Fields{Topic: "t"}
	for name, value := range properties {
		fields.Properties = fields.Properties.Append(name, value)
	}
	return messages.AppendRecord(nil, fields)
}

var sample = recordWith(map[string]string{"TAGS": "paid", "n": "5", "ten": "10", "f": "1.5", "big": "3000000000", "yes": "TRUE",
	"s": "it's 好", "java": " 2d ", "nan": "NaN", "inf": "inf", "$_x1": "-7", "zero": "-0.0"})

// outcome tells the four results apart by what a filter and its negation match.
func outcome(t *testing.T, expression string, record messages.Record) string {
	for _, probe := range [][2]string{{"true", "%s"}, {"false", "NOT (%s\n)"}, {"unknown", "(%s\n) IS NULL"}} {
		compiled, bad := compileSQL(fmt.Sprintf(probe[1], expression))
		require.Nil(t, bad)
		if compiled.Matches(record) {
			return probe[0]
		}
	}
	return "failed"
}

var outcomes = map[string][]string{
	"true": {
		"TAGS = 'paid'", "TAGS in ('new', 'paid')", "n NOT IN ('6')", "n = 5", "5 = n", "n = 5.0", "n = 5L", "n <> 6", "n > +4", "n >= 5", "n <= 5e0",
		"f > 1.", "f > .5", "f > 0.0", "n < ten", "f < n", "big > 2147483648", "big > 1.0", "$_x1 = -7", "$_x1 BETWEEN -8 AND -6", "n = - -5",
		"n between 5 and 5", "n NOT BETWEEN 6 AND 9", "n NOT BETWEEN 9 AND 1", "n BETWEEN f AND ten", "yes = true", "s = FALSE", "s = 'it''s 好'",
		"none IS NULL", "n IS NOT NULL", "tags IS NULL", "s CONTAINS '好'", "s STARTSWITH 'it'", "s ENDSWITH '好'", "s NOT CONTAINS 'x'",
		"s NOT STARTSWITH '好'", "s NOT ENDSWITH 'it'", "none = 1 OR n = 5", "n = 5 OR f > 1", "TRUE OR FALSE AND FALSE", "NOT n", "1 = 1.0",
		"n /* a\n* note */ = 5 -- another", "java = 2.0", "nan > 1e308", "zero < 0.0", "none = neither", "n <> none", "n > 1 = TRUE", "-n IS NULL",
	},
	"false": {
		"TAGS = 'Paid'", "n = '5.0'", "n > 5", "n < 5", "n IN ('6')", "n NOT IN ('5')", "n BETWEEN 6 AND 9", "n NOT BETWEEN 1 AND 5", "n IS NULL", "yes",
		"none CONTAINS 'a'", "none NOT CONTAINS 'a'", "s CONTAINS ''", "s NOT ENDSWITH ''", "s NOT STARTSWITH 'it'", "5 CONTAINS '5'",
		"none = 1 AND n = 6", "n = 6 AND f > 1", "(TRUE OR FALSE) AND FALSE", "n = none", "1 = TRUE", "n BETWEEN 6 AND s", "(f > 1) ENDSWITH ''",
	},
	"unknown": {
		"none = 1", "none <> 'a'", "none > 1", "n > none", "none IN ('a')", "none NOT IN ('a')", "none BETWEEN 1 AND 2", "n BETWEEN 1 AND none",
		"none", "NULL", "NOT (none = 1)", "none = 1 AND n = 5", "n = 6 OR none = 1", "-n < 0",
	},
	"failed": {
		"f > 1", "f = 1", "1 = f", "f > 1 OR n = 5", "none = 1 AND f > 1", "big > 1", "big > 1L", "s > n", "s < 1.0", "inf > 1.0", "TRUE = yes",
		"NOT n = '5'", "n BETWEEN 1 AND s", "(f > 1) IS NULL", "none = (f > 1)",
	},
}

func TestSQLHasRocketMQsConversionsAndNullLogic(t *testing.T) {
	for want, expressions := range outcomes {
		for _, expression := range expressions {
			require.Equal(t, want, outcome(t, expression, sample), expression)
		}
	}
}

// In each of these, ^ stands before the character that the error names.
var mistakes = map[string]string{
	"^": "found the end", "a = ^": "found the end", "a = 1 ^b": "or the end", "a = 1^)": "or the end", "(a = 1^": `expected ")"`, "a = 0^7": "or the end",
	"a = 1^; b": "unexpected character", "a ^!= 1": "write <>", "a ^LIKE 'x'": "or the end", "a ^+ 1 > 2": "or the end", `a = ^"x"`: "single quotes",
	"a = ^'x": "closing quote", "a ^/* b": "no end", "a = '好好' AND ^好": "unexpected character", "a = ^NULL": "IS NULL", "^NULL <> a": "IS NULL",
	"a > ^'x'": "ordered", "a <= ^TRUE": "ordered", "^a > 1 > 2": "ordered", "^NOT a > 1": "NOT (...)", "a IN (^1)": "a string", "a IN (^)": "a string",
	"^'a' IN ('a')": "a property", "a BETWEEN ^2 AND 1.5": "lower bound", "a BETWEEN ^NULL AND 1": "ordered", "a BETWEEN 1 ^OR 2": `expected "AND"`,
	"^1": "a condition", "a AND ^'x'": "a condition", "NOT ^1": "a condition", "a IS ^1": `expected "NULL"`, "a NOT ^> 1": "after NOT",
	"a CONTAINS ^b": "a string", "a = ^9223372036854775808": "64 bits", "a = ^1e999": "too large", "TRUE = ^1": "cannot be compared",
}

func TestAnSQLErrorGivesItsPosition(t *testing.T) {
	for marked, reason := range mistakes {
		before, after, _ := strings.Cut(marked, "^")
		compiled, bad := compileSQL(before + after)
		require.Nil(t, compiled, marked)
		require.Equal(t, messages.Error_BAD_FILTER, bad.GetCode(), marked)
		require.Contains(t, bad.Text, fmt.Sprintf("at character %d: ", len([]rune(before))+1), marked)
		require.Contains(t, bad.Text, reason, marked)
	}
}

func TestSQLIsLimitedInLengthAndDepth(t *testing.T) {
	nested := func(levels int) []string {
		return []string{strings.Repeat("(", levels) + "TRUE" + strings.Repeat(")", levels), strings.Repeat("NOT ", levels) + "TRUE", "TRUE" + strings.Repeat(" = TRUE", levels)}
	}
	var wide []string
	for i := range 3000 {
		wide = append(wide, fmt.Sprintf("p%d = 1", i))
	}
	// Each level would double the work if BETWEEN evaluated its subject twice.
	doubling := strings.Repeat("-(", 90) + "n" + strings.Repeat(" BETWEEN 1 AND 9)", 90) + " IS NULL"
	for _, expression := range append(nested(200), doubling, strings.Join(wide, " OR ")+" OR n = 5") {
		compiled, bad := compileSQL(expression)
		require.Nil(t, bad)
		require.True(t, compiled.Matches(sample))
	}
	for _, expression := range append(nested(201), strings.Repeat("(", 60_000)) {
		_, bad := compileSQL(expression)
		require.Contains(t, bad.GetText(), "limit of 200 levels")
	}
	_, bad := compileSQL("TRUE" + strings.Repeat(" ", 64<<10))
	require.Contains(t, bad.GetText(), "the limit is 65536")
}

// model is a random condition with its result on some properties, worked out as it is made.
type model struct {
	*rand.Rand
	properties map[string]string
}

func (m model) pick(among ...string) string { return among[m.IntN(len(among))] }

func (m model) condition(depth int) (expression, result string) {
	if depth == 0 || m.IntN(4) == 0 {
		return m.comparison()
	}
	left, a := m.condition(depth - 1)
	if m.IntN(4) == 0 {
		return "NOT (" + left + ")", map[string]string{"true": "false", "false": "true", "unknown": "unknown", "failed": "failed"}[a]
	}
	right, b := m.condition(depth - 1)
	keyword := m.pick("AND", "OR")
	expression, winner := "("+left+" "+keyword+" "+right+")", strconv.FormatBool(keyword == "OR")
	for _, side := range []string{a, b} {
		if side == winner || side == "failed" {
			return expression, side
		}
	}
	if a == "unknown" {
		return expression, a
	}
	return expression, b
}

func (m model) comparison() (expression, result string) {
	name, bound, word := m.pick("a", "b", "c"), m.IntN(5)-1, m.pick("1", "2", "x")
	have, present := m.properties[name]
	whole, notWhole := strconv.Atoi(have)
	fraction, notFraction := strconv.ParseFloat(have, 64)
	cases := []struct {
		expression string
		holds      bool
		err        error
		ifMissing  string
	}{
		{fmt.Sprintf("= %d", bound), whole == bound, notWhole, "unknown"},
		{fmt.Sprintf("<> %d", bound), whole != bound, notWhole, "unknown"},
		{fmt.Sprintf("< %d", bound), whole < bound, notWhole, "unknown"},
		{fmt.Sprintf(">= %d.0", bound), fraction >= float64(bound), notFraction, "unknown"},
		{fmt.Sprintf("BETWEEN %d AND 3", bound), bound <= whole && whole <= 3, notWhole, "unknown"},
		{fmt.Sprintf("NOT BETWEEN %d AND 3", bound), whole < bound || whole > 3, notWhole, "unknown"},
		{"= '" + word + "'", have == word, nil, "unknown"},
		{"NOT IN ('3', '" + word + "')", have != "3" && have != word, nil, "unknown"},
		{"NOT CONTAINS '" + word + "'", !strings.Contains(have, word), nil, "false"},
		{"STARTSWITH '" + word + "'", strings.HasPrefix(have, word), nil, "false"},
		{"IS NULL", false, nil, "true"},
	}
	c := cases[m.IntN(len(cases))]
	switch expression = name + " " + c.expression; {
	case !present:
		return expression, c.ifMissing
	case c.err != nil:
		return expression, "failed"
	}
	return expression, strconv.FormatBool(c.holds)
}

func TestSQLAgreesWithASimpleModel(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(2000) {
		m := model{rand.New(rand.NewPCG(seed, 0)), map[string]string{}}
		for range 3 {
			m.properties[m.pick("a", "b", "c")] = m.pick("-1", "0", "1", "2", "3", "12", "1.5", "x1")
		}
		expression, want := m.condition(4)
		require.Equal(t, want, outcome(t, expression, recordWith(m.properties)), "seed %d: %s on %v", seed, expression, m.properties)
		seen[want] = true
	}
	require.Len(t, seen, 4)
}

func FuzzSQL(f *testing.F) {
	for _, expressions := range outcomes {
		for _, expression := range expressions {
			f.Add(expression, "5")
		}
	}
	for marked := range mistakes {
		f.Add(strings.Replace(marked, "^", "", 1), "-1e3f")
	}
	f.Fuzz(func(t *testing.T, expression, n string) {
		compiled, bad := compileSQL(expression)
		if bad != nil {
			require.Nil(t, compiled)
			require.Equal(t, messages.Error_BAD_FILTER, bad.Code)
			return
		}
		record := recordWith(map[string]string{"n": n[:min(len(n), 1000)], "f": "1.5"})
		if negation, bad := compileSQL("NOT (" + expression + "\n)"); bad != nil {
			require.Contains(t, bad.Text, "limit")
		} else if compiled.Matches(record) {
			require.False(t, negation.Matches(record))
		}
	})
}
