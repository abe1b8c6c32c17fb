package console

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// translations reads one of the two lists that words.js loads.
func translations(t *testing.T, list string) (byEnglish map[string]string) {
	data, err := embedded.ReadFile("pages/" + list + ".zh-CN.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &byEnglish))
	return byEnglish
}

// scripts yields the pages' scripts by name, without their comments.
func scripts(t *testing.T) map[string]string {
	names, err := fs.Glob(embedded, "pages/*.js")
	require.NoError(t, err)
	found := map[string]string{}
	for _, name := range names {
		source, err := embedded.ReadFile(name)
		require.NoError(t, err)
		found[name] = regexp.MustCompile(`(?m)(^| )// .*$`).ReplaceAllString(string(source), "")
	}
	return found
}

var (
	// A value in a template may hold one more level of braces.
	templateValue = regexp.MustCompile(`\$\{(?:[^{}]|\{[^{}]*\})*\}`)
	taggedText    = regexp.MustCompile("\\bt`((?:" + templateValue.String() + "|[^`])*)`")
	// Nouns are counted by plural, and by the parts that pass them on to it.
	countedNoun = regexp.MustCompile(`\b(?:plural|pager|more|counted)\((?:[^()']|\([^()]*\))*, '([a-z][a-z ]*)'`)
	frameText   = regexp.MustCompile(`(?:>|placeholder="|aria-label=")([A-Z][^<"]+)[<"]`)
	// bareText is a string that reads like a label or a sentence. Names of requests, keys and headers do not.
	bareText = regexp.MustCompile("(?:^|[^t])['`]([A-Z][a-z]+(?: [^'`]*)?|[a-z]+ [a-z]+ [^'`]*)['`]")
)

// pageTexts lists the English of the pages, with {} for each value.
func pageTexts(t *testing.T) (texts []string) {
	for _, source := range scripts(t) {
		for _, match := range taggedText.FindAllStringSubmatch(source, -1) {
			texts = append(texts, templateValue.ReplaceAllString(match[1], "{}"))
		}
		for _, match := range countedNoun.FindAllStringSubmatch(source, -1) {
			texts = append(texts, "{} "+match[1]+"s")
		}
	}
	frame, err := embedded.ReadFile("pages/index.html")
	require.NoError(t, err)
	for _, match := range frameText.FindAllStringSubmatch(string(frame), -1) {
		texts = append(texts, match[1])
	}
	return without(texts, []string{"Troupe", "English", "The console needs JavaScript."})
}

// without gives the texts that are not among the others, each once.
func without(texts, others []string) []string {
	kept := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return slices.Contains(others, text) })
	slices.Sort(kept)
	return slices.Compact(kept)
}

func assertNone(t *testing.T, texts []string, what string) {
	t.Helper()
	if len(texts) > 0 {
		t.Errorf("%s:\n%s", what, strings.Join(texts, "\n"))
	}
}

func TestThePagesAreTranslated(t *testing.T) {
	used, translated := pageTexts(t), slices.Collect(maps.Keys(translations(t, "pages")))
	assertNone(t, without(used, translated), "add these to pages/pages.zh-CN.json")
	assertNone(t, without(translated, used), "no page has these any more")
}

func TestNoTextOfThePagesGoesRoundTheTranslation(t *testing.T) {
	notText := []string{"Diagnose", "Redrive", "Settle", "Hex", "Text", "aside nav a", `No translation of "${english}"`}
	for name, source := range scripts(t) {
		var bare []string
		for _, match := range bareText.FindAllStringSubmatch(taggedText.ReplaceAllString(source, "t"), -1) {
			bare = append(bare, match[1])
		}
		assertNone(t, without(bare, notText), name+" has text without the tag t")
	}
}

func TestATranslationHasEachValueOfItsEnglish(t *testing.T) {
	for _, list := range []string{"pages", "nodes"} {
		for english, translation := range translations(t, list) {
			var wanted []string
			for i := range strings.Count(english, "{}") {
				wanted = append(wanted, fmt.Sprintf("{%d}", i))
			}
			got := regexp.MustCompile(`\{\d*\}`).FindAllString(strings.ReplaceAll(translation, "{*", "{"), -1)
			assert.ElementsMatch(t, wanted, without(got, nil), english)
			commands := regexp.MustCompile("`troupe [a-z]+")
			assert.ElementsMatch(t, commands.FindAllString(english, -1), commands.FindAllString(translation, -1), english)
		}
	}
}
