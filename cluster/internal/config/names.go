package config

import (
	_ "embed"
	"fmt"
	"math"
	"strings"
)

//go:embed inert.txt
var inertText string

// inertKeys are RocketMQ's keys that change nothing in Troupe.
var inertKeys = strings.Fields(inertText)

var keysByFold, inertByFold = func() (map[string]*key, map[string]string) {
	table, inert := map[string]*key{}, map[string]string{}
	for i := range keys {
		table[fold(keys[i].name)] = &keys[i]
	}
	for _, name := range inertKeys {
		inert[fold(name)] = name
	}
	return table, inert
}()

// RocketMQ spelled some keys "mapedFile" before 4.5.
var folder = strings.NewReplacer("_", "", ".", "", "-", "", "maped", "mapped")

// fold gives every spelling of a key, in a file or a variable, one form.
func fold(name string) string { return folder.Replace(strings.ToLower(name)) }

func findKey(name string) *key { return keysByFold[fold(name)] }

// findInert returns RocketMQ's spelling of a key that has no effect, or "".
func findInert(name string) string { return inertByFold[fold(name)] }

// unknownKey leaves the value out, as it may be a secret.
func unknownKey(e entry) string {
	return fmt.Sprintf("unknown key %s (%s); the nearest is %s", quoteKey(e.name), e.origin, nearestKey(e.name))
}

// quoteKey is for what should be a key, and may have a secret run into it for want of an equals sign.
func quoteKey(text string) string {
	const secret = "clusterSecret"
	if strings.HasPrefix(fold(text), fold(secret)) {
		return quote(secret + "...")
	}
	return quote(text)
}

func nearestKey(name string) string {
	const mostBytes = 64 // longer than any real key
	typed := fold(name)
	typed = typed[:min(len(typed), mostBytes)]
	nearest, least := "", math.MaxInt
	consider := func(candidate string, distance int) {
		if distance < least {
			nearest, least = candidate, distance
		}
	}
	for _, k := range keys {
		folded := fold(k.name)
		consider(k.name, editDistance(typed, folded))
		if 2*len(typed) >= len(folded) && strings.Contains(folded, typed) {
			consider(k.name, 2) // most of a key, such as clusterName, is as good as a typo
		}
	}
	for _, inert := range inertKeys {
		consider(inert, editDistance(typed, fold(inert)))
	}
	return nearest
}

// editDistance is the Levenshtein distance in bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
