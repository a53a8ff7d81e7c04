package avro

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/avro"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
)

// goField is a struct's field.
type goField struct {
	reflect.StructField
	// name is that in a schema, and codecName that by which the codec finds the field.
	name, codecName string
	tagged          bool
	options         string
}

// fieldsOf names fields by their avro tag, else their json tag, else as Go does.
func fieldsOf(t reflect.Type, enclosing ...reflect.Type) (fields []goField) {
	var promoted []goField
	for f := range t.Fields() {
		tag, hasTag := f.Tag.Lookup("avro")
		name, options, _ := strings.Cut(tag, ",")
		jsonName, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch inner := format.Indirect(f.Type); {
		case tag == "-", !hasTag && f.Tag.Get("json") == "-":
		case inner.Kind() == reflect.Struct && (f.Anonymous && name == "" || options == "inline"):
			if !slices.Contains(enclosing, inner) {
				promoted = append(promoted, fieldsOf(inner, append(enclosing, t)...)...)
			}
		case f.IsExported():
			fields = append(fields, goField{f, cmp.Or(name, jsonName, f.Name), cmp.Or(name, f.Name), name != "", options})
		}
	}
	for _, p := range promoted {
		if !slices.ContainsFunc(fields, func(f goField) bool { return f.codecName == p.codecName }) {
			fields = append(fields, p)
		}
	}
	return fields
}

// option returns the value of a tag's name=value. Only a default, which comes last, may have commas.
func (f goField) option(name string) (value string, ok bool) {
	_, value, ok = strings.Cut(","+f.options, ","+name+"=")
	if name != "default" {
		value, _, _ = strings.Cut(value, ",")
	}
	return value, ok
}

func folded(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// match returns the Go field for each of a record's, or nil, and the Go fields that are left.
func match(record *node, t reflect.Type) (matched []*goField, left []goField) {
	matched, left = make([]*goField, len(record.Fields)), fieldsOf(t)
	for _, same := range []func(goField, string) bool{
		func(f goField, name string) bool { return f.name == name },
		func(f goField, name string) bool { alias, _ := f.option("alias"); return alias == name },
		func(f goField, name string) bool { return !f.tagged && folded(f.name) == folded(name) },
	} {
		for i, field := range record.Fields {
			at := slices.IndexFunc(left, func(f goField) bool {
				return same(f, field.Name) || slices.Contains(field.Aliases, f.name) && !record.has(f.name)
			})
			if matched[i] == nil && at >= 0 {
				matched[i] = new(left[at])
				left = slices.Delete(left, at, at+1)
			}
		}
	}
	return matched, left
}

func (n *node) has(field string) bool {
	return slices.ContainsFunc(n.Fields, func(f avro.SchemaField) bool { return f.Name == field })
}

// fitter copies a schema, with only the fields that a Go type has.
type fitter struct {
	// rename gives them the names that the codec looks for, which changes no body.
	rename bool
	// addDefaults adds the fields that only the type has, if their tags have a default.
	addDefaults bool

	dropped, added bool
	// unused names a Go field that the schema lacks.
	unused string

	names  map[fitted]string
	copies map[*node]int
	err    error
}

type fitted struct {
	record *node
	t      reflect.Type
}

func (f *fitter) schema(root *node, t reflect.Type) (*avro.Schema, error) {
	f.names, f.copies = map[fitted]string{}, map[*node]int{}
	tree := f.fit(root, t, true)
	if f.err != nil {
		return nil, f.err
	}
	return tree.Schema(anyNames)
}

// elem is nil for a type that says nothing about what it holds.
func elem(t reflect.Type) reflect.Type {
	if t != nil && (t.Kind() == reflect.Slice || t.Kind() == reflect.Array || t.Kind() == reflect.Map) {
		return t.Elem()
	}
	return nil
}

// fit is told whether the type is certain to be meant for the node, as it is not for one branch among several.
func (f *fitter) fit(n *node, t reflect.Type, certain bool) avro.SchemaNode {
	t = format.Indirect(t)
	switch n.Type {
	case "record", "error":
		if t != nil && t.Kind() != reflect.Struct {
			t = nil
		}
		return f.fitRecord(n, t, certain)
	case "array":
		return avro.SchemaNode{Type: n.Type, Items: new(f.fit(n.item, elem(t), certain))}
	case "map":
		return avro.SchemaNode{Type: n.Type, Values: new(f.fit(n.item, elem(t), certain))}
	case "union":
		union := avro.SchemaNode{Type: n.Type, Branches: []avro.SchemaNode{}}
		for _, branch := range n.children {
			union.Branches = append(union.Branches, f.fit(branch, t, certain && n.unlessNull() == branch))
		}
		return union
	}
	return *n.SchemaNode
}

func (f *fitter) fitRecord(n *node, t reflect.Type, certain bool) avro.SchemaNode {
	if name, ok := f.names[fitted{n, t}]; ok {
		return avro.SchemaNode{Type: name}
	}
	record := avro.SchemaNode{Type: n.Type, Name: n.fullName(), Aliases: n.Aliases, Fields: []avro.SchemaField{}}
	if f.copies[n] > 0 { // for another Go type
		record.Name, record.Aliases = fmt.Sprintf("%s_%d", record.Name, f.copies[n]), append([]string{record.Name}, n.Aliases...)
	}
	f.copies[n]++
	f.names[fitted{n, t}] = record.Name
	var matched []*goField
	var left []goField
	if t != nil {
		matched, left = match(n, t)
	}
	for i, from := range n.Fields {
		field := avro.SchemaField{Name: from.Name, Aliases: from.Aliases, HasDefault: from.HasDefault}
		var inner reflect.Type
		if t != nil {
			if matched[i] == nil {
				f.dropped = true
				continue
			}
			inner = matched[i].Type
			if f.rename && matched[i].codecName != from.Name {
				field.Name, field.Aliases = matched[i].codecName, append([]string{from.Name}, from.Aliases...)
			}
		}
		field.Type, field.Default = f.fit(n.children[i], inner, certain), f.fitDefault(n.children[i], inner, from.Default)
		record.Fields = append(record.Fields, field)
	}
	if certain && len(record.Fields) == 0 && len(n.Fields) > 0 && len(left) > 0 {
		f.err = fmt.Errorf("%s has none of the fields of the record %s", t, n.fullName())
	}
	for _, extra := range left {
		if certain {
			f.unused = t.String() + "." + extra.Name
		}
		if _, ok := extra.option("default"); ok && f.addDefaults {
			field, err := new(deriver).field(extra)
			field.Name, field.Aliases = extra.codecName, nil
			record.Fields, f.added, f.err = append(record.Fields, field), true, cmp.Or(f.err, err)
		}
	}
	return record
}

// fitDefault does to a default what fit does to its schema.
func (f *fitter) fitDefault(n *node, t reflect.Type, value any) any {
	t = format.Indirect(t)
	if n.Type == "union" && len(n.children) > 0 {
		n = n.unlessNull()
		if n.Type == "union" {
			n = n.children[0]
		}
	}
	switch value := value.(type) {
	case []any:
		items := slices.Clone(value)
		for i := 0; i < len(items) && n.item != nil; i++ {
			items[i] = f.fitDefault(n.item, elem(t), items[i])
		}
		return items
	case map[string]any:
		entries := map[string]any{}
		switch {
		case n.item != nil:
			for key, item := range value {
				entries[key] = f.fitDefault(n.item, elem(t), item)
			}
		case t == nil || t.Kind() != reflect.Struct:
			return value
		default:
			matched, _ := match(n, t)
			for i, field := range matched {
				name := n.Fields[i].Name
				if item, ok := value[name]; ok && field != nil {
					if f.rename {
						name = field.codecName
					}
					entries[name] = f.fitDefault(n.children[i], field.Type, item)
				}
			}
		}
		return entries
	}
	return value
}
