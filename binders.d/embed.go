// Package binders embeds the manifests of the first-party binders, so that a
// host knows them without any file.
package binders

import "embed"

// Manifests holds the YAML files of this folder.
//
//go:embed *.yaml
var Manifests embed.FS
