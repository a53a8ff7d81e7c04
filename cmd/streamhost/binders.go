package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
)

// binderInfo is one manifest, and what its program says of itself.
type binderInfo struct {
	Types []string `json:"types"`
	// Status is ok, shadowed or broken, and Detail says why.
	Status       string   `json:"status"`
	Detail       string   `json:"detail"`
	Version      string   `json:"version"`
	Capabilities []string `json:"capabilities"`
	Origin       string   `json:"origin"`
	Program      string   `json:"program"`

	spec sdk.Spec
}

func (a *app) bindersListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the binders, in the order of search",
		Long:    "List the binders in the order of search, with those that are shadowed or broken.\nEach one in use is started, to ask for its version and capabilities.",
		Example: "  streamhost binders list\n  streamhost binders list --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, manifests, err := a.loadWithRegistry()
			if err != nil {
				return err
			}
			binders := a.describeAll(cmd.Context(), manifests)
			if asJSON {
				return printJSON(map[string]any{"binders": binders})
			}
			return printBinders(binders)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func (a *app) describeAll(ctx context.Context, manifests *registry.Registry) []binderInfo {
	entries := manifests.Entries()
	binders := make([]binderInfo, len(entries))
	var describing sync.WaitGroup
	for i, entry := range entries {
		describing.Go(func() { binders[i] = a.describeEntry(ctx, entry) })
	}
	describing.Wait()
	return binders
}

func (a *app) describeEntry(ctx context.Context, entry registry.Entry) binderInfo {
	info := binderInfo{Types: entry.Types, Status: "ok", Origin: entry.Origin, Capabilities: []string{}}
	var notes []string
	for _, name := range slices.Sorted(maps.Keys(entry.Shadowed)) {
		notes = append(notes, fmt.Sprintf("%s is taken by %s", name, entry.Shadowed[name]))
	}
	info.Detail = strings.Join(notes, "; ")
	if len(notes) == len(entry.Types) {
		info.Status = "shadowed"
		return info
	}
	err := entry.Err
	if err == nil {
		info.Program, err = entry.Program()
	}
	if err == nil {
		info.spec, err = a.describe(ctx, entry.Manifest)
	}
	if err != nil {
		info.Status, info.Detail = "broken", err.Error()
	}
	info.Version = info.spec.Version
	for field, declared := range reflect.ValueOf(info.spec.Capabilities).Fields() {
		if !declared.IsZero() {
			info.Capabilities = append(info.Capabilities, field.Name)
		}
	}
	return info
}

func printBinders(binders []binderInfo) error {
	rows := [][]string{{"TYPES", "STATUS", "VERSION", "ORIGIN", "CAPABILITIES"}}
	var notes [][]string
	for _, b := range binders {
		types := strings.Join(b.Types, ",")
		rows = append(rows, []string{types, b.Status, b.Version, b.Origin, strings.Join(b.Capabilities, ",")})
		if b.Detail != "" {
			notes = append(notes, []string{types + ": " + b.Detail})
		}
	}
	if notes != nil {
		rows = append(append(rows, nil), notes...)
	}
	return printTable(rows)
}

func (a *app) bindersAddCommand() *cobra.Command {
	var folder, sum string
	var types []string
	cmd := &cobra.Command{
		Use:   "add PATH",
		Short: "Register a binder's program, with its checksum",
		Long: `Register a binder's program, with its checksum. The program is started once, to
ask for its name. Add it again after each build.`,
		Example: "  streamhost binders add ./streamhost-acme\n  streamhost binders add ./streamhost-acme --dir binders.d --type acme --type acmemq",
		Args:    oneArgument("the path of the binder's program"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if digest, err := hex.DecodeString(sum); cmd.Flags().Changed("sha256") && (err != nil || len(digest) != sha256.Size) {
				return usagef("--sha256 takes 64 hex digits")
			}
			return a.addBinder(cmd.Context(), args[0], folder, sum, types)
		},
	}
	cmd.Flags().StringVar(&folder, "dir", "", "write the manifest to `FOLDER` (default: your own binders.d)")
	cmd.Flags().StringVar(&sum, "sha256", "", "run and register the program only if it has this `CHECKSUM`")
	cmd.Flags().StringArrayVar(&types, "type", nil, "register it under `NAME` (repeatable; default: its own name)")
	return cmd
}

func (a *app) addBinder(ctx context.Context, path, folder, sum string, types []string) error {
	program, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if _, err := os.Stat(program); errors.Is(err, fs.ErrNotExist) && runtime.GOOS != "windows" { // which adds .exe
		return fmt.Errorf("%s does not exist; build the binder first, and give the path of its program", path)
	}
	spec, err := a.describe(ctx, registry.Manifest{Types: []string{filepath.Base(program)}, Command: program, SHA256: sum})
	if err != nil {
		return err
	}
	if len(types) == 0 {
		types = []string{spec.Name}
	}
	if folder == "" {
		if folder, err = registry.UserFolder(); err != nil {
			return fmt.Errorf("%w; name a folder with --dir", err)
		}
	}
	manifest, err := registry.Add(folder, program, types, sum)
	if err != nil {
		return err
	}
	a.warnIfUnused(types[0], manifest)
	_, err = fmt.Fprintln(stdout{}, visible(fmt.Sprintf("registered %s %s in %s", strings.Join(types, ", "), cmp.Or(spec.Version, "(no version)"), manifest)))
	return err
}

// warnIfUnused tells when a new manifest is not the one that a host started here would find.
func (a *app) warnIfUnused(typeName, manifest string) {
	_, manifests, err := a.loadWithRegistry()
	if err != nil {
		return // the configuration here may be about something else
	}
	if found, err := manifests.Lookup(typeName); err != nil {
		a.console.say("hosts find %s only beside their configuration file as binders.d, or through streamhost.registry", filepath.Dir(manifest))
	} else if found.Origin != manifest {
		a.console.say("warning: here, %s is still found in %s", typeName, found.Origin)
	}
}
