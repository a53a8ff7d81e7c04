// Apidiff prints the incompatible changes between the public packages of two
// copies of a module, as "package.Name: change". Unlike the stock command, it
// follows a type that has moved behind an alias, and compares its members.
//
//	apidiff OLD-FOLDER NEW-FOLDER
package main

import (
	"errors"
	"fmt"
	"go/types"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: apidiff OLD-FOLDER NEW-FOLDER")
	}
	before, oldErr := load(os.Args[1])
	after, newErr := load(os.Args[2])
	if err := errors.Join(oldErr, newErr); err != nil {
		log.Fatal(err)
	}
	for _, line := range breaks(before, after) {
		fmt.Println(line)
	}
}

// load returns a module's public packages by their paths.
func load(folder string) (map[string]*types.Package, error) {
	loaded, err := packages.Load(&packages.Config{Dir: folder, Mode: packages.NeedName | packages.NeedTypes}, "./...")
	if err != nil {
		return nil, err
	}
	public := map[string]*types.Package{}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, p.Errors[0]
		}
		if p.Name != "main" && !isInternal(p.PkgPath) {
			public[p.PkgPath] = p.Types
		}
	}
	return public, nil
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

func breaks(before, after map[string]*types.Package) (lines []string) {
	for path, old := range before {
		if after[path] != nil {
			moveBack(old, after[path])
		}
	}
	for _, path := range slices.Sorted(maps.Keys(before)) {
		if after[path] == nil {
			lines = append(lines, before[path].Name()+": removed")
			continue
		}
		for _, change := range apidiff.Changes(before[path], after[path]).Changes {
			if !change.Compatible {
				lines = append(lines, before[path].Name()+"."+change.Message)
			}
		}
	}
	return lines
}

// moveBack makes current define each type that old defined, where it now has an alias for an internal one.
func moveBack(old, current *types.Package) {
	for _, name := range old.Scope().Names() {
		was, wasType := old.Scope().Lookup(name).(*types.TypeName)
		alias, isType := current.Scope().Lookup(name).(*types.TypeName)
		if !wasType || !isType || was.IsAlias() {
			continue
		}
		moved, ok := types.Unalias(alias.Type()).(*types.Named)
		if ok && moved.Obj().Pkg() != nil && isInternal(moved.Obj().Pkg().Path()) {
			*moved.Obj() = *types.NewTypeName(alias.Pos(), current, name, moved.Origin())
			*alias = *moved.Obj()
		}
	}
}
