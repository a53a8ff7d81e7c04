package spel

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

type shape int

const (
	scalarShape shape = iota
	listShape
	mapShape
	structShape
)

func shapeOf(v any) shape {
	switch v := v.(type) {
	case nil, string, []byte, time.Time:
		return scalarShape
	case JSON:
		if v[0] == '[' {
			return listShape
		}
		return mapShape
	}
	switch reflect.TypeOf(v).Kind() {
	case reflect.Slice, reflect.Array:
		if _, ok := asUUID(v); ok {
			return scalarShape
		}
		return listShape
	case reflect.Map:
		return mapShape
	case reflect.Struct, reflect.Pointer: // Only pointers to structs survive normalize.
		return structShape
	default:
		return scalarShape
	}
}

// property is v.name.
func property(v, key any) any {
	name := key.(string)
	switch shapeOf(v) {
	case structShape:
		return field(v, name)
	case mapShape:
		value, ok := lookup(v, key)
		// JSON leaves out null fields, where the Java object would have had them.
		if _, isJSON := v.(JSON); ok || isJSON {
			return value
		}
		if name != "size" && name != "empty" {
			fail("the map has no key %q; ['%[1]s'] gives null instead of this error", name)
		}
	case listShape:
		if name == "length" {
			return size(v, nil)
		}
	case scalarShape:
		if v == nil {
			fail("%s is read from null; ?.%[1]s gives null instead of this error", name)
		}
		if b, ok := v.([]byte); ok && name == "length" {
			return int32(len(b))
		}
	}
	if fn := propertyMethod(name); fn != nil {
		return fn(v, nil)
	}
	if isText(v) {
		fail("%s has no property %q; fields are read only from a JSON object, so check the body and its content type", typeName(v), name)
	}
	return fail("%s has no property %q", typeName(v), name)
}

// index is v[key].
func index(v, key any) any {
	switch shapeOf(v) {
	case structShape:
		return field(v, needText(key, "a field name"))
	case mapShape:
		value, _ := lookup(v, key)
		return value
	case listShape:
		if _, ok := v.(JSON); ok {
			v = elements(v)
		}
		list := reflect.ValueOf(v)
		return normalizeValue(list.Index(position(key, list.Len())), nil)
	default:
		switch v := v.(type) {
		case string:
			units := toUnits(v)
			i := position(key, len(units))
			return fromUnits(units[i : i+1])
		case []byte:
			return int32(int8(v[position(key, len(v))]))
		}
		return fail("cannot index into %s", typeName(v))
	}
}

func position(key any, length int) int {
	i := needInt(key)
	if i < 0 || i >= length {
		fail("index %d is out of range for length %d", i, length)
	}
	return i
}

// lookup finds key in a value of mapShape.
func lookup(m, key any) (any, bool) {
	name, named := asText(key)
	switch m := m.(type) {
	case JSON:
		if !named {
			return nil, false
		}
		return m.member(name)
	case map[string]any:
		if v, ok := m[name]; ok && named {
			return normalize(v), true
		}
		return nil, false
	}
	table := reflect.ValueOf(m)
	k := reflect.New(table.Type().Key()).Elem()
	switch n, numeric := asNumber(key); {
	case named && k.Kind() == reflect.String:
		k.SetString(name)
	case numeric && n.width <= long && k.CanInt() && !k.OverflowInt(n.whole):
		k.SetInt(n.whole)
	case key != nil && reflect.TypeOf(key).AssignableTo(k.Type()):
		k.Set(reflect.ValueOf(key))
	default:
		fail("%s cannot be a key of %s", typeName(key), typeName(m))
	}
	if v := table.MapIndex(k); v.IsValid() {
		return normalizeValue(v, nil), true
	}
	return nil, false
}

// elements returns the items of a value of listShape.
func elements(v any) []any {
	var items []any
	if doc, ok := v.(JSON); ok {
		doc.each(func(_ []byte, item JSON) { items = append(items, item.value()) })
		return items
	}
	for _, item := range reflect.ValueOf(v).Seq2() {
		items = append(items, normalizeValue(item, nil))
	}
	return items
}

// entries returns the content of a value of mapShape.
func entries(v any) map[any]any {
	m := map[any]any{}
	if doc, ok := v.(JSON); ok {
		doc.each(func(name []byte, item JSON) { m[string(name)] = item.value() })
		return m
	}
	for key, item := range reflect.ValueOf(v).Seq2() {
		m[normalizeValue(key, nil)] = normalizeValue(item, nil)
	}
	return m
}

func size(v, _ any) any {
	shape := shapeOf(v)
	switch _, isJSON := v.(JSON); {
	case shape != listShape && shape != mapShape:
		return fail("size() needs a list or map, not %s", typeName(v))
	case !isJSON:
		return narrow(int64(reflect.ValueOf(v).Len()))
	case shape == listShape:
		return narrow(int64(len(elements(v))))
	default:
		return narrow(int64(len(entries(v))))
	}
}

// field reads a struct's field by its JSON name or, failing that, by its JSON
// or Go name in any case, as orderId names OrderID.
func field(v any, name string) any {
	object := reflect.Indirect(reflect.ValueOf(v))
	table := fieldsOf(object.Type())
	path, ok := table.exact[name]
	if !ok {
		if path, ok = table.folded[strings.ToLower(name)]; !ok {
			fail("%s has no field with the JSON name %q", object.Type(), name)
		}
	}
	value, err := object.FieldByIndexErr(path)
	if err != nil {
		return nil // behind an embedded nil pointer, so absent from the JSON too
	}
	return normalizeValue(value, nil)
}

type fieldTable struct{ exact, folded map[string][]int }

var fieldTables sync.Map // reflect.Type -> *fieldTable

func fieldsOf(t reflect.Type) *fieldTable {
	if table, ok := fieldTables.Load(t); ok {
		return table.(*fieldTable)
	}
	table := &fieldTable{map[string][]int{}, map[string][]int{}}
	table.add(t, nil, nil)
	fieldTables.Store(t, table)
	return table
}

// add enters t's fields, and those of the untagged structs that it embeds.
func (table *fieldTable) add(t reflect.Type, prefix []int, enclosing []reflect.Type) {
	if slices.Contains(enclosing, t) {
		return
	}
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		path := slices.Concat(prefix, f.Index)
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case tag == "-":
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			table.add(inner, path, append(enclosing, t))
		case f.IsExported():
			if name == "" {
				name = f.Name
			}
			keepShallower(table.exact, name, path)
			keepShallower(table.folded, strings.ToLower(name), path)
			keepShallower(table.folded, strings.ToLower(f.Name), path)
			if inSchema, _, _ := strings.Cut(f.Tag.Get("avro"), ","); inSchema != "" {
				keepShallower(table.folded, strings.ToLower(inSchema), path)
			}
		}
	}
}

func keepShallower(paths map[string][]int, name string, path []int) {
	if old, ok := paths[name]; !ok || len(path) < len(old) {
		paths[name] = path
	}
}
