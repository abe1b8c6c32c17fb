// Command baseline writes a package's API in the form that apidiff reads. Unlike
// "apidiff -w" it leaves out file names, line numbers and private fields, so that the
// result is small, is the same on every machine, and changes only with the API.
// It is a module of its own to stay out of Troupe's dependencies. .ci/compat runs it.
//
//	baseline MODULE_FOLDER PACKAGE
package main

import (
	"fmt"
	"go/token"
	"go/types"
	"log"
	"os"

	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: baseline MODULE_FOLDER PACKAGE")
	}
	loaded, err := packages.Load(&packages.Config{Dir: os.Args[1], Mode: packages.NeedName | packages.NeedTypes}, os.Args[2])
	if err != nil {
		log.Fatal(err)
	} else if packages.PrintErrors(loaded) > 0 {
		os.Exit(1)
	}
	pkg := loaded[0].Types
	for _, p := range append(pkg.Imports(), pkg) {
		for _, name := range p.Scope().Names() {
			if named, ok := p.Scope().Lookup(name).Type().(*types.Named); ok && named.Obj().Pkg() == p && named.TypeArgs() == nil {
				dropFields(named, p == pkg)
			}
		}
	}
	fmt.Println(pkg.Path())
	if err := gcexportdata.Write(os.Stdout, token.NewFileSet(), pkg); err != nil {
		log.Fatal(err)
	}
}

// dropFields drops the private fields, and all those of another package's type, which apidiff
// knows by its name. It keeps what a user can tell of them: what they promote, and whether == works.
func dropFields(named *types.Named, own bool) {
	whole, ok := named.Underlying().(*types.Struct)
	if !ok {
		return
	}
	var kept []*types.Var
	var tags []string
	for i := range whole.NumFields() {
		if field := whole.Field(i); own && field.Exported() || field.Embedded() {
			kept, tags = append(kept, field), append(tags, whole.Tag(i))
		}
	}
	if !types.Comparable(whole) {
		kept = append(kept, types.NewField(token.NoPos, named.Obj().Pkg(), "_", types.NewSlice(types.Typ[types.Byte]), false))
	}
	named.SetUnderlying(types.NewStruct(kept, tags))
}
