package config

import (
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

var bundleRoot = property.Parse("spring.ssl.bundle")

// namedBundles returns the roots of the SSL bundles that b's options name. The others are the
// application's: their secrets are not for a plugin, and their placeholders need not be set.
func (b Binder) namedBundles(spec sdk.Spec, roots []property.Path) (named []property.Path) {
	roots = slices.Concat(roots, b.roots(spec, "bindings"), b.roots(spec, "default"))
	for _, s := range b.stores() {
		for _, m := range s.Effective.Whole(roots...) {
			if m.LiesUnder(bundleRoot) || !strings.HasSuffix(m.Path.Squashed(), "bundle") {
				continue
			}
			if name := strings.TrimSpace(b.config.resolver.Resolve(m.Entry).Text); name != "" {
				named = append(named, bundleRoot.With("pem", name), bundleRoot.With("jks", name))
			}
		}
	}
	return named
}
