package layers

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/knadh/koanf/v2"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// A Source is an application's own provider, with the name that stands for its origin.
type Source struct {
	Name     string
	Provider koanf.Provider
	Parser   koanf.Parser
}

// readSources asks each provider once.
func (l *loader) readSources() error {
	for _, source := range l.Sources {
		values := koanf.New("\x01")
		if err := values.Load(source.Provider, source.Parser); err != nil {
			return fmt.Errorf("%s: %w", source.Name, err)
		}
		l.provided = append(l.provided, source.entries("", values.Raw()))
	}
	return nil
}

// entries flattens a value. Nothing shows which of a provider's values are secret, so all are.
func (s Source) entries(key string, value any) (d property.Document) {
	text := ""
	switch typed := value.(type) {
	case nil:
	case []byte:
		text = string(typed)
	case float64:
		text = strconv.FormatFloat(typed, 'f', -1, 64) // JSON's whole numbers too
	case time.Duration:
		text = strconv.FormatInt(typed.Nanoseconds(), 10) + "ns"
	case time.Time:
		text = typed.Format(time.RFC3339Nano)
	case fmt.Stringer:
		text = typed.String()
	default:
		switch v := reflect.ValueOf(value); v.Kind() {
		case reflect.Map:
			items := map[string]any{}
			for name, item := range v.Seq2() {
				items[fmt.Sprint(name)] = item.Interface()
			}
			for _, name := range slices.Sorted(maps.Keys(items)) {
				d = append(d, s.entries(strings.TrimPrefix(key+"."+name, "."), items[name])...)
			}
			return d
		case reflect.Slice:
			for i := range v.Len() {
				d = append(d, s.entries(fmt.Sprintf("%s[%d]", key, i), v.Index(i).Interface())...)
			}
			if d != nil {
				return d
			}
		default:
			text = fmt.Sprint(value)
		}
	}
	e := property.NewEntry(key, text, s.Name)
	e.Secret = true
	return property.Document{e}
}
