package main

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
)

const hostModule = "github.com/streamhost/streamhost"

//go:embed scaffold
var templates embed.FS

var binderName = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)

// scaffold is a new binder's module.
type scaffold struct {
	Name, Program, Module string
	dir                   string
	// clone is the folder of streamhost's source.
	clone string
}

// Package is the name of the binder's Go package, which a keyword or a name such as main cannot be.
func (s *scaffold) Package() string { return strings.ReplaceAll(s.Name, "-", "") + "binder" }

func (a *app) bindersNewCommand() *cobra.Command {
	var s scaffold
	cmd := &cobra.Command{
		Use:   "new NAME",
		Short: "Write a Go module for a new binder",
		Long: `Write a Go module for a new binder. It holds a small broker that passes the
conformance suite, for you to replace piece by piece.

The module builds against a clone of streamhost: the one that --streamhost
names, or else the one that holds the working folder or this program, or else
the one that this program was built from.`,
		Example: "  streamhost binders new acme\n  streamhost binders new acme --module example.com/streamhost-acme --streamhost ~/src/streamhost",
		Args:    oneArgument("the new binder's name, such as acme"),
		RunE: func(_ *cobra.Command, args []string) error {
			s.Name, s.Program = args[0], "streamhost-"+args[0]
			s.dir, s.Module = cmp.Or(s.dir, s.Program), cmp.Or(s.Module, s.Program)
			if err := s.write(); err != nil {
				return err
			}
			_, err := fmt.Fprintf(stdout{}, "Wrote %s, which builds against %s. Next, in that folder:\n\n"+
				"  go build ./cmd/%[3]s\n  streamhost binders add ./%[3]s\n  streamhost conformance %[4]s\n  go run ./example\n", s.dir, s.clone, s.Program, s.Name)
			return err
		},
	}
	cmd.Flags().StringVar(&s.dir, "dir", "", "write to `FOLDER`, which must be new or empty (default: streamhost-NAME)")
	cmd.Flags().StringVar(&s.Module, "module", "", "the Go module's `PATH` (default: streamhost-NAME)")
	cmd.Flags().StringVar(&s.clone, "streamhost", "", "build against the clone of streamhost in `FOLDER`")
	return cmd
}

func (s *scaffold) write() error {
	if !binderName.MatchString(s.Name) {
		return usagef("%q cannot name a binder; use lower-case letters, digits and dashes, as in acme or my-broker", s.Name)
	}
	if err := module.CheckImportPath(s.Module); err != nil {
		return usagef("--module: %w", err)
	}
	if entries, _ := os.ReadDir(s.dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; choose another folder with --dir", s.dir)
	}
	if err := s.findClone(); err != nil {
		return err
	}
	files, err := s.moduleFiles()
	if err == nil {
		err = s.render(files)
	}
	if err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(s.dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func (s *scaffold) findClone() error {
	starts := []string{s.clone}
	if s.clone == "" {
		starts = []string{"."}
		if program, err := os.Executable(); err == nil {
			starts = append(starts, program)
		}
		if _, source, _, _ := runtime.Caller(0); filepath.IsAbs(source) {
			starts = append(starts, source)
		}
	}
	for _, start := range starts {
		dir, err := filepath.Abs(start)
		for below := ""; err == nil && dir != below; below, dir = dir, filepath.Dir(dir) {
			if text, _ := os.ReadFile(filepath.Join(dir, "go.mod")); modfile.ModulePath(text) == hostModule {
				s.clone = dir
				return nil
			}
		}
	}
	if s.clone != "" {
		return fmt.Errorf("%s is not a clone of streamhost: it has no go.mod for %s", s.clone, hostModule)
	}
	return errors.New("a binder builds against streamhost's source, which is not published as a module; clone it, and name that folder with --streamhost")
}

// moduleFiles takes over the clone's versions and checksums, so that the first build needs no other step.
func (s *scaffold) moduleFiles() (map[string][]byte, error) {
	text, modErr := os.ReadFile(filepath.Join(s.clone, "go.mod"))
	sums, sumErr := os.ReadFile(filepath.Join(s.clone, "go.sum"))
	file, parseErr := modfile.Parse("go.mod", text, nil)
	if err := cmp.Or(modErr, sumErr, parseErr); err != nil {
		return nil, err
	}
	requirements := []*modfile.Require{{Mod: module.Version{Path: hostModule, Version: "v0.0.0"}}}
	for _, r := range file.Require {
		requirements = append(requirements, &modfile.Require{Mod: r.Mod, Indirect: true})
	}
	own := &modfile.File{}
	err := errors.Join(own.AddModuleStmt(s.Module), own.AddGoStmt(file.Go.Version), own.AddReplace(hostModule, "", s.clone, ""))
	own.SetRequireSeparateIndirect(requirements)
	own.Cleanup()
	return map[string][]byte{"go.mod": modfile.Format(own.Syntax), "go.sum": sums}, err
}

func (s *scaffold) render(files map[string][]byte) error {
	names := strings.NewReplacer("scaffold/", "", ".tmpl", "", "NAME", s.Name, "PROGRAM", s.Program, "gitignore", ".gitignore")
	return fs.WalkDir(templates, "scaffold", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		var content bytes.Buffer
		err = template.Must(template.ParseFS(templates, path)).Execute(&content, s)
		files[names.Replace(path)] = content.Bytes()
		return err
	})
}
