package actorkit_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The race detector sees such a use only if a message comes at the wrong moment, so the source is checked.
func TestSlowWorkNeverUsesItsActorsContext(t *testing.T) {
	calls := 0
	err := filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			work := workGivenToGo(node)
			if work == nil {
				continue
			}
			calls++
			for inner := range ast.Preorder(work) {
				if isContextField(inner) {
					t.Errorf("%v: the work given to Go uses its actor's ctx", files.Position(inner.Pos()))
				}
			}
		}
		return nil
	})
	require.NoError(t, err)
	require.Positive(t, calls)
}

// workGivenToGo returns the first argument of a call of x.ctx.Go, and nil for any other node.
func workGivenToGo(node ast.Node) ast.Expr {
	call, isCall := node.(*ast.CallExpr)
	if !isCall {
		return nil
	}
	method, isMethod := call.Fun.(*ast.SelectorExpr)
	if !isMethod || method.Sel.Name != "Go" || !isContextField(method.X) {
		return nil
	}
	return call.Args[0]
}

func isContextField(node ast.Node) bool {
	field, isField := node.(*ast.SelectorExpr)
	return isField && field.Sel.Name == "ctx"
}
