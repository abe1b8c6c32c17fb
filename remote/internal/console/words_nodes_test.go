package console

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../../.."

var formatVerb = regexp.MustCompile(`%%|%[-+#.\d\[\]]*[a-z]`)

// gap is what a verb of a format leaves in a form.
func gap(verb string) string {
	if verb == "%%" {
		return "%"
	}
	return "{}"
}

// formsIn lists the strings that the Go files under some folders make, with {} for each value.
func formsIn(t *testing.T, folders ...string) (forms []string) {
	visit := func(node ast.Node) bool {
		expression, _ := node.(ast.Expr)
		form := formOf(expression)
		if form != "{}" {
			forms = append(forms, strings.TrimSpace(formatVerb.ReplaceAllStringFunc(form, gap)))
		}
		if call, isCall := node.(*ast.CallExpr); isCall && len(call.Args) == 2 {
			if function, _ := call.Fun.(*ast.Ident); function != nil && function.Name == "plural" {
				forms = append(forms, "{} "+formOf(call.Args[1])+"s")
			}
		}
		return true
	}
	for _, folder := range folders {
		require.NoError(t, filepath.WalkDir(filepath.Join(root, folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, ".pb.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				inspectWholeStrings(file, visit)
			}
			return err
		}))
	}
	return forms
}

// inspectWholeStrings is ast.Inspect, apart from the parts of a sum of strings, of which it visits only the values.
func inspectWholeStrings(file *ast.File, visit func(ast.Node) bool) {
	parts := map[ast.Node]bool{}
	ast.Inspect(file, func(node ast.Node) bool {
		if sum, isSum := node.(*ast.BinaryExpr); isSum && sum.Op == token.ADD {
			parts[sum.X], parts[sum.Y] = formOf(sum.X) != "{}", formOf(sum.Y) != "{}"
		}
		return parts[node] || visit(node)
	})
}

// formOf gives the text of a string or a sum of strings, with {} for whatever else it is or has.
func formOf(expression ast.Expr) string {
	switch e := expression.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			return text
		}
	case *ast.BinaryExpr:
		if e.Op == token.ADD {
			return formOf(e.X) + formOf(e.Y)
		}
	}
	return "{}"
}

// All that the cluster admin and the console's port say is translated. So is some of what they pass on from other actors.
func TestWhatNodesSayIsTranslated(t *testing.T) {
	isProse := regexp.MustCompile(`[A-Za-z]{2} +[A-Za-z{]|\} [a-z]{2}`).MatchString
	said := slices.DeleteFunc(formsIn(t, "actors/internal/clusteradmin", "remote/internal/console"), func(form string) bool { return !isProse(form) })
	translated := slices.Collect(maps.Keys(translations(t, "nodes")))
	notSaid := []string{"instance name"}
	assertNone(t, without(said, slices.Concat(translated, notSaid)), "add these to pages/nodes.zh-CN.json")

	sayable := formsIn(t, "actors", "messages", "remote", "storage")
	for _, form := range slices.Clone(sayable) {
		sayable = append(sayable, strings.Split(form, "; ")...) // the doctor cuts a problem from its fix there
	}
	assertNone(t, without(translated, sayable), "no node says these any more")
}
