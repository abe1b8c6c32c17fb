package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/troupemq/troupe/messages/collect"
)

// value ties a key's text to its field of Settings.
type value struct {
	// parse is given trimmed text. Its error says what is allowed. It replaces a
	// slice and never writes into one, as copies of Settings share them.
	parse func(text string) error
	print func() string
	// given, if set, is whether a source has given the key. Until then listings leave it
	// out: read back, it would count as given.
	given *bool
	// checkPlace, if set, is called once the data folder is known. roots are that
	// folder, and the others that were given for it and then overridden.
	checkPlace func(text string, roots []string) error

	isPath bool
	// isSecret keeps the value out of every message and listing.
	isSecret bool
}

// typed is a value that read makes from text, and write turns back.
func typed[T any](field *T, read func(string) (T, error), write func(T) string) value {
	parse := func(text string) error {
		parsed, err := read(text)
		if err == nil {
			*field = parsed
		}
		return err
	}
	return value{parse: parse, print: func() string { return write(*field) }}
}

// list is a value whose items are printed with a separator between them.
func list[T any](field *[]T, read func(string) ([]T, error), separator string, write func(T) string) value {
	return typed(field, read, func(items []T) string { return joinList(items, separator, write) })
}

func joinList[T any](items []T, separator string, write func(T) string) string {
	return strings.Join(collect.Map(items, write), separator)
}

func verbatim(text string) string { return text }

// oneOf is a value with a word, in upper or lower case, for each of its states. rule is the error for any other text.
func oneOf[T comparable](words map[T]string, rule string, field *T) value {
	read := func(text string) (none T, _ error) {
		for state, word := range words {
			if strings.EqualFold(text, word) {
				return state, nil
			}
		}
		return none, errors.New(rule)
	}
	return typed(field, read, func(state T) string { return words[state] })
}

func choice[T comparable](words map[T]string, field *T) value {
	return oneOf(words, "must be one of "+strings.Join(slices.Sorted(maps.Values(words)), ", "), field)
}

func either(no, yes string, field *bool) value {
	return oneOf(map[bool]string{false: no, true: yes}, "must be "+no+" or "+yes, field)
}

func boolean(field *bool) value { return either("false", "true", field) }

func number[N int | int32 | int64](least, most int64, field *N) value {
	return scaled(1, "", least, most, field)
}

func duration(unit time.Duration, unitName string, least, most int64, field *time.Duration) value {
	return scaled(unit, " of "+unitName, least, most, field)
}

func millis(least int64, field *time.Duration) value {
	return duration(time.Millisecond, "milliseconds", least, math.MaxInt32, field)
}

func scaled[N ~int | ~int32 | ~int64](unit N, ofUnit string, least, most int64, field *N) value {
	read := func(text string) (N, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("must be a whole number%s from %d to %d", ofUnit, least, most)
		}
		return N(n) * unit, nil
	}
	return typed(field, read, func(n N) string { return strconv.FormatInt(int64(n/unit), 10) })
}

// diskPercent holds the ratio to 10..95 as RocketMQ's MessageStoreConfig does,
// since files that say 99 are common and mean 95 there.
func diskPercent(field *int) value {
	v := number(0, 100, field)
	parse := v.parse
	v.parse = func(text string) error {
		err := parse(text)
		*field = min(max(*field, 10), 95)
		return err
	}
	return v
}

// noteGiven is for a key that acts differently when it is given than by default, even with the same value.
func noteGiven(v value, given *bool) value {
	v.given = given
	return v
}

var (
	namePattern  = regexp.MustCompile(`^[\pL\pM\pN_.%|-]+$`)
	topicPattern = regexp.MustCompile(`^[A-Za-z0-9_%|-]+$`)
)

func name(field *string) value {
	return word(namePattern, "letters, digits and _ - . % |", field)
}

func topicName(field *string) value {
	return word(topicPattern, "ASCII letters, digits and _ - % |", field)
}

func word(pattern *regexp.Regexp, alphabet string, field *string) value {
	const maxBytes = 127 // a topic's limit; clusters and brokers have topics named after them
	valid := func(text string) bool { return len(text) <= maxBytes && pattern.MatchString(text) }
	return checked(valid, fmt.Sprintf("must be 1 to %d bytes of %s", maxBytes, alphabet), field)
}

// checked is a text that is kept as it is given. rule is the error for one that is not valid.
func checked(valid func(text string) bool, rule string, field *string) value {
	read := func(text string) (string, error) {
		if !valid(text) {
			return "", errors.New(rule)
		}
		return text, nil
	}
	return typed(field, read, verbatim)
}

// optional lets a value be empty, which leaves it unset.
func optional(v value) value {
	parse := v.parse
	v.parse = func(text string) error {
		if text == "" {
			return nil
		}
		return parse(text)
	}
	return v
}

// splitList splits at semicolons, commas and spaces, and drops empty items.
func splitList(text string) []string {
	return slices.Collect(strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' || r == ',' || unicode.IsSpace(r) }))
}

func parseWords(text string) ([]string, error) { return splitList(text), nil }

func parseHours(text string) (hours []int, _ error) {
	errHours := errors.New("must be hours of the day from 00 to 23, such as 04 or 04;16")
	for _, item := range splitList(text) {
		hour, err := strconv.Atoi(item)
		if err != nil || hour < 0 || hour > 23 {
			return nil, errHours
		}
		hours = append(hours, hour)
	}
	if len(hours) == 0 {
		return nil, errHours
	}
	slices.Sort(hours)
	return slices.Compact(hours), nil
}

func printHour(hour int) string { return fmt.Sprintf("%02d", hour) }

// delayUnits is longest first, so that a delay prints in the largest unit that fits.
var delayUnits = []struct {
	suffix string
	length time.Duration
}{{"d", day}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}}

func parseDelays(text string) (levels []time.Duration, _ error) {
	const maxLevels = 1024
	errLevels := fmt.Errorf("must be 1 to %d delays such as 1s 5m 2h 1d, each a whole number with s, m, h or d, and at most 366d", maxLevels)
	items := splitList(strings.ToLower(text))
	if len(items) == 0 || len(items) > maxLevels {
		return nil, errLevels
	}
	for i, item := range items {
		level, ok := parseDelay(item)
		if !ok {
			return nil, fmt.Errorf("level %d is %s: %w", i+1, quote(item), errLevels)
		}
		levels = append(levels, level)
	}
	return levels, nil
}

func printDelay(delay time.Duration) string {
	for _, unit := range delayUnits {
		if delay%unit.length == 0 {
			return fmt.Sprintf("%d%s", delay/unit.length, unit.suffix)
		}
	}
	return delay.String()
}

func parseDelay(text string) (time.Duration, bool) {
	for _, unit := range delayUnits {
		if digits, ok := strings.CutSuffix(text, unit.suffix); ok {
			n, err := strconv.ParseInt(digits, 10, 64)
			return time.Duration(n) * unit.length, err == nil && n >= 0 && n <= int64(maxDelay/unit.length)
		}
	}
	return 0, false
}

// Advice for the keys that would lose or expose data if they were merely ignored.
const (
	noTiers     = "Troupe has no tiered storage, and keeps messages for fileReservedTime: set that to the whole time you need, and remove this key"
	noQuorum    = "use a voting group (enableDLegerCommitLog=true), which syncs each send on a majority"
	noOtherLogs = "Troupe keeps its log in commitlog in the data folder: set storePathRootDir, or make commitlog a symlink or a mount, and remove this key"
)

// fixed is the value of a key that sets nothing, and always prints the same.
func fixed(printed string, check func(text string) error) value {
	return value{parse: check, print: func() string { return printed }}
}

// unchanged is the value of a key that Troupe cannot honour. It may be empty, or have
// one of RocketMQ's own defaults, which RocketMQ writes into its files unasked.
func unchanged(advice string, defaults ...string) value {
	return fixed(cmp.Or(defaults...), func(text string) error {
		isDefault := slices.ContainsFunc(defaults, func(word string) bool { return strings.EqualFold(word, text) })
		if text != "" && !isDefault {
			return fmt.Errorf("not supported: %s", advice)
		}
		return nil
	})
}

func secret(v value) value {
	v.isSecret = true
	return v
}

// off is the value of a switch for a feature that Troupe lacks.
func off(feature string) value {
	return fixed("false", func(text string) error {
		switch strings.ToLower(text) {
		case "false":
			return nil
		case "true":
			return notSupported(feature, "false")
		}
		return errors.New("must be false (true: not supported)")
	})
}

// seeVotingGroups makes a refusal name what Troupe has instead.
func seeVotingGroups(v value) value {
	parse := v.parse
	v.parse = func(text string) error {
		if err := parse(text); err != nil {
			return fmt.Errorf("%w; a voting group (enableDLegerCommitLog=true) syncs each send on a majority and fails over by itself", err)
		}
		return nil
	}
	return v
}

func notSupported(feature, allowed string) error {
	return fmt.Errorf("not supported: this asks for %s, which Troupe does not provide; it must be %s", feature, allowed)
}
