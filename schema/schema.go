// Package schema makes the JSON Schema that gives editors completion for
// configuration files. The published one, streamhost.schema.json, covers the
// host and the first-party binders; STREAMHOST_UPDATE=1 go test ./schema renews it.
package schema

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/sdk"
)

const streamRoot = "spring.cloud.stream"

// A node is a schema. All of them allow keys that they do not list, since a
// key has many spellings and a file also holds the application's own.
type node struct {
	Schema      string           `json:"$schema,omitempty"`
	Ref         string           `json:"$ref,omitempty"`
	Title       string           `json:"title,omitempty"`
	Description string           `json:"description,omitempty"`
	Type        []string         `json:"type,omitempty"`
	Pattern     string           `json:"pattern,omitempty"`
	Default     any              `json:"default,omitempty"`
	Examples    []string         `json:"examples,omitempty"`
	Deprecated  bool             `json:"deprecated,omitempty"`
	Properties  map[string]*node `json:"properties,omitempty"`
	Named       *node            `json:"additionalProperties,omitempty"`
}

// Generate returns the schema for the host's keys and those of the given binders.
func Generate(specs ...sdk.Spec) ([]byte, error) {
	root := &node{Schema: "https://json-schema.org/draft/2020-12/schema", Title: "streamhost configuration"}
	sections := config.Sections()
	for _, spec := range specs {
		sections = append(sections, binderSections(spec)...)
		for _, option := range spec.BinderOptions {
			for _, key := range append([]string{option.Name}, option.Aliases...) {
				if !slices.ContainsFunc(spec.Prefixes, func(prefix string) bool { return strings.HasPrefix(key+".", prefix+".") }) {
					key = streamRoot + "." + spec.Name + ".binder." + key
				}
				root.at(key).describe(option)
			}
		}
	}
	for _, section := range sections {
		first := section.Prefixes[0]
		for _, option := range section.Options {
			root.at(first + "." + option.Name).describe(option)
		}
		for _, prefix := range section.Prefixes[1:] {
			root.at(prefix).Ref = pointer(first)
		}
	}
	root.at(streamRoot + ".binders.*.environment").Ref = "#"
	root.at("streamhost").Ref = pointer(streamRoot)
	root.addDottedKeys()

	text, err := json.MarshalIndent(root, "", " ")
	return append(text, '\n'), err
}

func binderSections(spec sdk.Spec) []config.Section {
	var sections []config.Section
	root := streamRoot + "." + spec.Name
	for side, options := range map[string][]sdk.Option{"producer": spec.ProducerOptions, "consumer": spec.ConsumerOptions} {
		if len(options) > 0 {
			sections = append(sections, config.Section{Prefixes: []string{root + ".bindings.*." + side, root + ".default." + side}, Options: options})
		}
	}
	return sections
}

// at returns the node for a key below n, making it if need be.
func (n *node) at(key string) *node {
	for level := range strings.SplitSeq(key, ".") {
		if level == "*" {
			if n.Named == nil {
				n.Named = &node{}
			}
			n = n.Named
			continue
		}
		if n.Properties == nil {
			n.Properties = map[string]*node{}
		}
		if n.Properties[level] == nil {
			n.Properties[level] = &node{}
		}
		n = n.Properties[level]
	}
	return n
}

func pointer(key string) string {
	levels := "/properties/" + strings.ReplaceAll(key, ".", "/properties/")
	return "#" + strings.ReplaceAll(levels, "/properties/*", "/additionalProperties")
}

// addDottedKeys adds the keys with which files commonly start, such as spring.cloud.stream.
func (n *node) addDottedKeys() {
	spring := n.at("spring")
	keys := []string{"cloud.stream", "cloud.stream.bindings", "cloud.function"}
	for name := range spring.Properties {
		keys = append(keys, name)
	}
	for _, key := range keys {
		reference := &node{Ref: pointer("spring." + key)}
		n.Properties["spring."+key] = reference
		if strings.Contains(key, ".") {
			spring.Properties[key] = reference
		}
	}
}

// orPlaceholder also lets the text be empty, or hold a placeholder.
func orPlaceholder(pattern string) string { return `^\s*(` + pattern + `)?\s*$|\$\{` }

func (n *node) describe(option sdk.Option) {
	n.Description, n.Examples = option.Doc, option.Choices
	if option.Default != "" {
		n.Default = option.Default
	}
	switch option.Type {
	case sdk.TypeIgnored:
		n.Description, n.Deprecated = "Has no effect. "+option.Doc, true
	case sdk.TypeRefused:
		n.Description, n.Deprecated = "Not supported. "+option.Doc, true
	case sdk.TypeMap:
		n.Type = []string{"object", "null"}
	case sdk.TypeList:
		n.Type = []string{"array", "string", "number", "null"}
	case sdk.TypeBool:
		n.Type = []string{"boolean", "string", "integer", "null"}
		n.Pattern = orPlaceholder(`[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn][Oo]|[Oo][Nn]|[Oo]ff|OFF|[01]`) //nolint:misspell // [Ff]alse is a pattern.
		if value, err := strconv.ParseBool(option.Default); err == nil {
			n.Default = value
		}
	case sdk.TypeInt:
		n.Type, n.Pattern = []string{"integer", "string", "null"}, orPlaceholder(`[-+]?\d+`)
		if value, err := strconv.Atoi(option.Default); err == nil {
			n.Default = value
		}
	case sdk.TypeText:
		n.Type = []string{"string", "number", "boolean", "null"}
	case sdk.TypeFloat, sdk.TypeDuration, sdk.TypeSize:
		n.Type = []string{"number", "string", "null"}
	}
}
