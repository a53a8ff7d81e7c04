//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

// version is a combination of host and plugins, and the folder of its programs.
type version string

const (
	current         version = "current"
	released        version = "released"
	releasedPlugins version = "released-plugins" // under the current host
)

// next is the version that an upgrade leads to.
var next = map[version]version{released: releasedPlugins, releasedPlugins: current}

// build compiles the application and its plugins into a folder of bin, unless they are there.
func (v version) build(ctx context.Context, bin string) error {
	dir := filepath.Join(bin, string(v))
	if _, err := os.Stat(filepath.Join(dir, "app")); err == nil {
		return nil
	}
	host, err := testbuild.Current(ctx)
	plugins := host
	if err == nil && v != current {
		plugins, err = testbuild.Released(ctx)
	}
	if err != nil {
		return err
	}
	if v == released {
		host = plugins
	}
	if err := plugins.Build(ctx, dir, testbuild.Plugins); err != nil {
		return err
	}
	return host.BuildApplication(ctx, dir, "chaos", "./app", "./journal")
}

// rollingUpgrade takes a pipeline from the release to the current version, one application at a
// time: first the hosts, and then the plugins. Each mixture meets faults.
func (r *rig) rollingUpgrade(ctx context.Context) error {
	if err := errors.Join(released.build(ctx, r.bin), releasedPlugins.build(ctx, r.bin), current.build(ctx, r.bin)); err != nil {
		return err
	}
	r.version = released
	var plan []string
	for range 2 {
		plan = append(plan, "upgrade", "kill-plugin", "upgrade", "rebalance-storm", "cut", "upgrade", "stop-host", "upgrade")
	}
	return r.inject(ctx, plan)
}

// upgrade replaces an application with the next version. A member goes first and the other last,
// so that their group is mixed throughout.
func (f *fault) upgrade(ctx context.Context) error {
	slot := &f.pipeline[(f.earlier+3)%len(f.pipeline)]
	s := (*slot).spec
	s.version = next[s.version]
	f.Target = s.role
	return f.replace(ctx, slot, s)
}
