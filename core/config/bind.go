package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/core/config/internal/layers"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

// Bind reads the application's own settings at and below a prefix into what value points to, under
// the same sources, profiles, placeholders and spellings as all others. What no key sets keeps its
// value, so fill in defaults first. Keys that match no field are left alone.
//
// A field's key is its name, or its koanf tag; "-" skips it. It may be text, a bool, a number, a
// [time.Duration], an [sdk.Size] or an [encoding.TextUnmarshaler]; or a struct, pointer, slice or
// map with text keys of those. The error has a line for each fault, with its origin and key.
func (c *Config) Bind(prefix string, value any) error {
	target := reflect.ValueOf(value)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("config: Bind needs a pointer to fill, not %T", value)
	}
	root, _ := property.Parse(prefix).Expanded()
	f := filler{resolver: c.resolver}
	f.fill(target.Elem(), c.store.Effective.Under(root))
	return f.report.Err()
}

// filler lets a value's type say where the levels of a key end, which a variable's name does not.
// Its methods take matches in rising order, and report whether they have set anything.
type filler struct {
	resolver *layers.Resolver
	report   property.Report
}

func (f *filler) fill(target reflect.Value, matches []property.Match) bool {
	switch {
	case len(matches) == 0:
		return false
	case target.Kind() == reflect.Pointer:
		pointer := reflect.New(target.Type().Elem())
		if !target.IsNil() {
			pointer = target
		}
		set := f.fill(pointer.Elem(), matches)
		if set {
			target.Set(pointer)
		}
		return set
	case isScalar(target.Type()):
		return f.fillScalar(target, matches)
	case target.Kind() == reflect.Slice:
		return f.fillSlice(target, matches)
	}
	for _, m := range matches {
		if len(m.Rest) == 0 && m.Text != "" && !m.Loose {
			f.report.Fail(m.Entry, "want keys with values below it, not one value")
		}
	}
	if target.Kind() == reflect.Map {
		return f.fillMap(target, matches)
	}
	return f.fillStruct(target, matches)
}

func isScalar(t reflect.Type) bool {
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()), t == reflect.TypeFor[[]byte]():
		return true
	case t.Kind() == reflect.Pointer:
		return isScalar(t.Elem())
	case t.Kind() == reflect.Map:
		return t.Key().Kind() != reflect.String // and so is refused
	}
	return t.Kind() != reflect.Struct && t.Kind() != reflect.Slice
}

func (f *filler) fillStruct(target reflect.Value, matches []property.Match) (set bool) {
	for field, value := range target.Fields() {
		tag := field.Tag.Get("koanf")
		switch {
		case field.Anonymous && field.Type.Kind() == reflect.Struct && tag == "":
			set = f.fillStruct(value, matches) || set
		case field.IsExported() && tag != "-":
			var below []property.Match
			name := property.Parse(cmp.Or(tag, field.Name))
			for _, m := range matches {
				if rest, ok := m.Cut(name); ok {
					below = append(below, rest)
				}
			}
			set = f.fill(value, below) || set
		}
	}
	return set
}

// fillMap keeps the dots in the keys of plain values, as Spring does.
func (f *filler) fillMap(target reflect.Value, matches []property.Match) (set bool) {
	var keys []property.Path
	byKey := map[string][]property.Match{}
	for _, m := range matches {
		if len(m.Rest) == 0 {
			continue
		}
		key := m.Rest[:1]
		if isScalar(target.Type().Elem()) {
			key = m.Rest
		}
		if byKey[key.ID()] == nil {
			keys = append(keys, key)
		}
		byKey[key.ID()] = append(byKey[key.ID()], m.At(m.Rest[len(key):]))
	}
	for _, path := range keys {
		key, item := reflect.ValueOf(path.Join(".")).Convert(target.Type().Key()), reflect.New(target.Type().Elem()).Elem()
		if old := target.MapIndex(key); old.IsValid() {
			item.Set(old)
		}
		if !f.fill(item, byKey[path.ID()]) {
			continue
		}
		if target.IsNil() {
			target.Set(reflect.MakeMap(target.Type()))
		}
		target.SetMapIndex(key, item)
		set = true
	}
	return set
}

// fillSlice takes the whole list from the last source that has any of it.
func (f *filler) fillSlice(target reflect.Value, matches []property.Match) bool {
	matches = slices.DeleteFunc(slices.Clone(matches), func(m property.Match) bool {
		if len(m.Rest) == 0 {
			return false
		}
		_, isItem := m.Rest[0].Index()
		if !isItem && !m.Loose {
			f.report.Fail(m.Entry, "want a list, not keys")
		}
		return !isItem
	})
	if len(matches) == 0 {
		return false
	}
	last, items := matches[len(matches)-1], map[int][]property.Match{}
	if len(last.Rest) == 0 {
		v := f.resolve(last.Entry)
		for index, text := range property.SplitList(v.Text, ",") {
			item := *last.Entry
			item.Text, item.Secret, item.Final = text, v.Shown() != v.Text, true
			items[index] = []property.Match{item.At(nil)}
		}
	}
	for _, m := range matches {
		if len(last.Rest) > 0 && len(m.Rest) > 0 && m.Layer == last.Layer {
			index, _ := m.Rest[0].Index()
			items[index] = append(items[index], m.At(m.Rest[1:]))
		}
	}
	list := reflect.MakeSlice(target.Type(), len(items), len(items))
	for index := range len(items) {
		if items[index] == nil {
			f.report.Fail(last.Entry, "the list lacks item [%d]; one source must give a whole list, from [0] on", index)
		}
		f.fill(list.Index(index), items[index])
	}
	target.Set(list)
	return true
}

func (f *filler) resolve(e *property.Entry) layers.Value {
	v := f.resolver.Resolve(e)
	if v.Err != nil {
		f.report.Fail(e, "%v", v.Err)
	}
	return v
}

func (f *filler) fillScalar(target reflect.Value, matches []property.Match) bool {
	// A longer variable, such as APP_POOL_SIZE beside APP_POOL, is another field's.
	matches = slices.DeleteFunc(slices.Clone(matches), func(m property.Match) bool { return m.Loose && len(m.Rest) > 0 })
	if len(matches) == 0 {
		return false
	}
	last := matches[len(matches)-1]
	if len(last.Rest) > 0 {
		f.report.Fail(last.Entry, "want one value, not a list or keys")
		return false
	}
	v := f.resolve(last.Entry)
	if v.Err != nil || v.Text == "" && target.Kind() != reflect.String {
		return false
	}
	err := setText(target, v.Text, v.Shown() != v.Text)
	if err != nil {
		f.report.Fail(last.Entry, "%v", err)
	}
	return err == nil
}

func setText(target reflect.Value, text string, secret bool) error {
	option := sdk.Option{Secret: secret}
	switch value := target.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		err := value.UnmarshalText([]byte(text))
		if err != nil && secret {
			return fmt.Errorf("want a valid %s", target.Type())
		}
		return err
	case *any:
		*value = text
		return nil
	case *[]byte:
		*value = []byte(text)
		return nil
	case *time.Duration:
		option.Type = sdk.TypeDuration
		plain, err := option.Normalize(text)
		if err == nil {
			*value, err = time.ParseDuration(plain)
		}
		return err
	case *sdk.Size:
		option.Type = sdk.TypeSize
	}
	switch {
	case target.Kind() == reflect.String:
		target.SetString(text)
		return nil
	case target.Kind() == reflect.Bool:
		option.Type = sdk.TypeBool
	case target.CanFloat():
		option.Type = sdk.TypeFloat
	case target.CanInt() || target.CanUint():
		option.Type = cmp.Or(option.Type, sdk.TypeInt)
	default:
		return fmt.Errorf("a setting cannot be read into a %s", target.Type())
	}
	plain, err := option.Normalize(text)
	if err != nil {
		return err
	}
	whole, _ := strconv.ParseInt(plain, 10, 64)
	fraction, _ := strconv.ParseFloat(plain, 64)
	switch {
	case target.Kind() == reflect.Bool:
		target.SetBool(plain == "true")
	case target.CanFloat() && !target.OverflowFloat(fraction):
		target.SetFloat(fraction)
	case target.CanInt() && !target.OverflowInt(whole):
		target.SetInt(whole)
	case target.CanUint() && whole >= 0 && !target.OverflowUint(uint64(whole)):
		target.SetUint(uint64(whole))
	default:
		return errors.New("the number is out of range for " + target.Type().String())
	}
	return nil
}
