package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core/config"
)

func (a *app) topologyCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "topology [FILE | FOLDER]...",
		Short: "Draw the bindings of one or several applications",
		Long: `Draw the bindings of one or several applications, as Mermaid or DOT.

Each argument is one application's configuration, read on top of any -c files.
Without arguments there is one application. No broker is contacted.`,
		Example: `  streamhost topology -c application.yml
  streamhost topology orders/ billing/ --format dot | dot -Tsvg > system.svg`,
		RunE: func(_ *cobra.Command, paths []string) error {
			notation, ok := notations[strings.ToLower(format)]
			if !ok {
				return usagef("unknown format %q; want mermaid or dot", format)
			}
			edges, err := a.readEdges(paths)
			if err != nil {
				return err
			}
			_, err = stdout{}.Write(notation.draw(edges))
			return err
		},
	}
	cmd.Flags().StringVar(&format, "format", "mermaid", "write `mermaid` or dot")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(slices.Sorted(maps.Keys(notations)), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// edge is one binding's way between an application and a destination.
type edge struct {
	application, destination node
	label                    string
	direction                config.Direction
}

// node is a box in the drawing. Its detail is a pipe's name, or a destination's type of binder.
type node struct {
	name, detail string
	// owner numbers the applications from 1, and is zero for a destination.
	owner int
}

func (a *app) readEdges(paths []string) (edges []edge, err error) {
	for i := range max(len(paths), 1) {
		own := paths[i:min(i+1, len(paths))]
		cfg, manifests, err := a.loadWithRegistry(config.Files(own...))
		if err != nil {
			return nil, err
		}
		a.warn(cfg.Warnings)
		files := slices.Concat([]string{"."}, a.files, own)
		application := node{name: applicationName(files[len(files)-1]), owner: i + 1}
		edges = append(edges, edgesOf(cfg, manifests.Types(), application)...)
	}
	if len(edges) == 0 {
		return nil, errors.New("found no bindings; name each application's configuration file or folder")
	}
	guessBinders(edges)
	return edges, nil
}

var conventionalName = regexp.MustCompile(`^(application(-.*)?|config|resources|main|src)$`)

// applicationName is the last part of a path that is not there by convention.
func applicationName(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	for _, extension := range []string{".yml", ".yaml", ".properties"} {
		path = strings.TrimSuffix(path, extension)
	}
	for conventionalName.MatchString(filepath.Base(path)) {
		path = filepath.Dir(path)
	}
	return filepath.Base(path)
}

func edgesOf(cfg *config.Config, types [][]string, application node) (edges []edge) {
	shown := cfg.Summary().Bindings // which has secrets hidden
	piped := map[string]bool{}
	add := func(owner node, name string, way config.Direction) {
		binding, _ := cfg.Binding(name)            // Load has checked it
		binder, _ := cfg.BinderFor(binding, types) // a drawing can do without
		label := name
		way = cmp.Or(way, cfg.GuessDirection(binding))
		if way != config.Output && shown[name].Group != nil {
			label += ", group " + *shown[name].Group
		} else if way == config.Output && binding.Producer.PartitionCount > 1 {
			label += ", " + counted(binding.Producer.PartitionCount, "partition")
		}
		binding.Destination = shown[name].Destination
		for _, destination := range binding.Destinations() {
			edges = append(edges, edge{owner, node{name: destination, detail: cmp.Or(binder.Type, binding.Binder)}, label, way})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Pipes)) {
		pipe, owner := cfg.Pipes[name], node{application.name, "pipe " + name, application.owner}
		add(owner, pipe.From, config.Input)
		add(owner, pipe.To, config.Output)
		piped[strings.ToLower(pipe.From)], piped[strings.ToLower(pipe.To)] = true, true
	}
	for _, name := range slices.Sorted(maps.Keys(shown)) {
		if !piped[strings.ToLower(name)] {
			add(application, name, config.UnknownDirection)
		}
	}
	return edges
}

// guessBinders joins a destination whose binder is not chosen to the only other of its name.
func guessBinders(edges []edge) {
	binders := map[string][]string{}
	for _, e := range edges {
		if d := e.destination; d.detail != "" && !slices.Contains(binders[d.name], d.detail) {
			binders[d.name] = append(binders[d.name], d.detail)
		}
	}
	for i, e := range edges {
		if only := binders[e.destination.name]; len(only) == 1 {
			edges[i].destination.detail = only[0]
		}
	}
}

func (n node) String() string {
	if n.detail == "" {
		return n.name
	}
	return fmt.Sprintf("%s (%s)", n.name, n.detail)
}
