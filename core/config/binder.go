package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/layers"
	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/internal/suggest"
)

// Binder is one configured binder. It sees the configuration through its own
// environment, if it has one. [Config.BinderFor] makes it.
type Binder struct {
	// Name tells binders apart. For one that is not declared under binders, it is Type.
	Name string
	// Type is the first of its type's names.
	Type string

	config    *Config
	typeNames []string
	// declared is nil for a binder that only its type names.
	declared *declaredBinder
}

type declaredBinder struct {
	binderKeys
	name   string
	source *property.Entry
	// environment holds the binder's own keys, from their root. It is nil if there are none.
	environment *layers.Store
}

func (c *Config) readBinders(r *property.Report) {
	readEach(c, bindersRoot, binderTable, r, func(name string, keys binderKeys, matches []property.Match, p *pick.Picker) {
		c.binders = append(c.binders, &declaredBinder{keys, name, cmp.Or(p.Sources["type"], matches[0].Entry), c.environment(matches)})
	})
}

// environment moves the keys below a binder's environment to the root. Their
// placeholders are filled in first, from the application's configuration.
func (c *Config) environment(matches []property.Match) *layers.Store {
	var documents []property.Document
	layer := -1
	for _, m := range matches {
		below, ok := m.Cut(property.Parse("environment"))
		if !ok || len(below.Rest) == 0 {
			continue
		}
		e, v := new(*m.Entry), c.resolver.Resolve(m.Entry)
		if !m.Loose && below.Rest[0].Bracketed {
			below.Rest = slices.Concat(property.Parse(below.Rest[0].Text), below.Rest[1:])
		}
		var short bool
		e.Path, short = below.Rest.Expanded()
		e.Strict, e.Text, e.Secret, e.Final = e.Strict || short, v.Text, v.Secret, true
		e.Disputed = v.Disputed
		if e.Layer != layer {
			documents, layer = append(documents, nil), e.Layer
		}
		documents[len(documents)-1] = append(documents[len(documents)-1], e)
	}
	if documents == nil {
		return nil
	}
	return layers.NewStore(documents)
}

// BinderNames returns the names of the binders that are declared under binders, sorted.
func (c *Config) BinderNames() []string {
	var names []string
	for _, b := range c.binders {
		names = append(names, b.name)
	}
	return names
}

// BinderFor chooses the binder of b: the one that it names; else default-binder;
// else the only default candidate; else the only type whose keys appear in the
// configuration. types lists the names of each known type of binder, as in
// [[rabbit rabbitmq] [kafka]].
func (c *Config) BinderFor(b Binding, types [][]string) (Binder, error) {
	if _, err := c.CheckTypes(types); err != nil {
		return Binder{}, err
	}
	if name := cmp.Or(b.Binder, c.defaultBinder); name != "" {
		binder, err := c.binderNamed(name, types)
		if err != nil {
			err = fmt.Errorf("%s: %w", c.binderSource(b), err)
		}
		return binder, err
	}
	candidates, reason := c.candidates(types)
	if len(candidates) == 1 {
		return c.binderNamed(candidates[0], types)
	}
	if len(candidates) == 0 {
		candidates, reason = c.choices(types), "the configuration names none"
	}
	return Binder{}, fmt.Errorf("no binder is chosen for %s: %s; set streamhost.default-binder (--binder) or the binding's binder to one of: %s",
		cmp.Or(b.Name, "the binding"), reason, strings.Join(candidates, ", "))
}

// binderSource says where b's binder was set.
func (c *Config) binderSource(b Binding) string {
	_, p := c.binding(b.Name, &property.Report{})
	e := p.Sources["binder"]
	if b.Binder == "" {
		e = c.defaultBinderSource
	}
	if e != nil {
		return e.Origin + ": " + e.Key
	}
	return "binding " + b.Name
}

// candidates returns the binders that could be the default, and what to say if they are several.
func (c *Config) candidates(types [][]string) (names []string, reason string) {
	for _, b := range c.binders {
		if b.DefaultCandidate {
			names = append(names, b.name)
		}
	}
	if names != nil {
		return names, "several binders are default candidates"
	}
	for _, typeNames := range types {
		if slices.ContainsFunc(typeNames, c.mentions) && c.declared(typeNames[0]) == nil {
			names = append(names, typeNames[0])
		}
	}
	return names, "the configuration has keys for several types"
}

// mentions reports whether there is a key under spring.cloud.stream.<word> or spring.<word>.
// Spring Boot's own spring.redis is about a cache or a database.
func (c *Config) mentions(word string) bool {
	return c.sections[property.Squash(word)].Entry != nil || word != "redis" && len(c.store.Effective.Under(property.StreamRoot[:1].With(word))) > 0
}

func (c *Config) choices(types [][]string) []string {
	names := c.BinderNames()
	for _, typeNames := range types {
		if len(typeNames) > 0 && !slices.Contains(names, typeNames[0]) {
			names = append(names, typeNames[0])
		}
	}
	return names
}

func (c *Config) declared(name string) *declaredBinder {
	var relaxed *declaredBinder
	for _, b := range c.binders {
		if strings.EqualFold(b.name, name) {
			return b
		}
		if property.Squash(b.name) == property.Squash(name) {
			relaxed = b
		}
	}
	return relaxed
}

func typeNamed(name string, types [][]string) []string {
	for _, typeNames := range types {
		if slices.ContainsFunc(typeNames, func(typeName string) bool { return property.Squash(typeName) == property.Squash(name) }) {
			return typeNames
		}
	}
	return nil
}

func (c *Config) binderNamed(name string, types [][]string) (Binder, error) {
	declared := c.declared(name)
	if declared == nil {
		typeNames := typeNamed(name, types)
		if typeNames == nil {
			return Binder{}, errors.New(unknownBinder("binder", name, c.BinderNames(), types))
		}
		declared = c.declared(typeNames[0])
		if declared == nil {
			return Binder{Name: typeNames[0], Type: typeNames[0], config: c, typeNames: typeNames}, nil
		}
	}
	typeName := strings.TrimSpace(declared.Type)
	typeNames := typeNamed(cmp.Or(typeName, declared.name), types)
	switch {
	case typeNames != nil:
		return Binder{Name: declared.name, Type: typeNames[0], config: c, typeNames: typeNames, declared: declared}, nil
	case typeName == "":
		return Binder{}, fmt.Errorf("%s: the binder %s needs a type, one of: %s", declared.source.Origin, declared.name, knownTypes(types))
	default:
		return Binder{}, errors.New(declared.source.Describe("%s", unknownBinder("binder type", typeName, nil, types)))
	}
}

func knownTypes(types [][]string) string {
	return cmp.Or(strings.Join(slices.Concat(types...), ", "), "(none)")
}

func unknownBinder(kind, name string, declared []string, types [][]string) string {
	message := fmt.Sprintf("unknown %s %q", kind, name)
	if nearest, ok := suggest.Nearest(name, slices.Concat(declared, slices.Concat(types...))); ok {
		message += fmt.Sprintf(" (did you mean %q?)", nearest)
	}
	if len(declared) > 0 {
		message += "; the declared binders are " + strings.Join(declared, ", ")
	}
	return message + "; the known types are " + knownTypes(types) + ", and a manifest in binders.d adds one"
}

// CheckTypes finds keys, such as streamhost.rabit.binder.addresses, that are
// meant for a type of binder that is not among types. A misspelt type under
// streamhost is an error, which [Config.BinderFor] returns too.
func (c *Config) CheckTypes(types [][]string) (warnings []string, err error) {
	var r property.Report
	for _, section := range slices.SortedFunc(maps.Values(c.sections), func(a, b property.Match) int { return a.Rank - b.Rank }) {
		word := section.Rest.Join("-")
		if typeNamed(word, types) != nil {
			continue
		}
		_, misspelt := suggest.Nearest(word, slices.Concat(types...))
		r.Note(misspelt && section.Strict, section.Describe("%s", unknownBinder("binder type", word, nil, types)))
	}
	return r.Warnings, r.Err()
}
