package spel

import (
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/streamhost/streamhost/internal/partition"
)

// A method gets its receiver, and its one argument or a []any of several.
type method = func(v, arg any) any

type signature struct {
	name  string
	arity int
}

var methods = map[signature]method{
	{"toString", 0}:    func(v, _ any) any { return must(toText(v)) },
	{"hashCode", 0}:    func(v, _ any) any { return must(partition.Hash(v)) },
	{"equals", 1}:      func(v, arg any) any { return equals(v, arg) },
	{"size", 0}:        size,
	{"isEmpty", 0}:     isEmpty,
	{"contains", 1}:    contains,
	{"containsKey", 1}: containsKey,
	{"get", 1}:         get,
	{"intValue", 0}:    func(v, _ any) any { return int32(wholeValue(v, math.MaxInt32)) },
	{"longValue", 0}:   func(v, _ any) any { return wholeValue(v, math.MaxInt64) },
	{"doubleValue", 0}: func(v, _ any) any { return needNumber(v).as(double) },

	{"length", 0}:      onText(unitCount),
	{"getBytes", 0}:    onText(func(s string) []byte { return []byte(s) }),
	{"trim", 0}:        onText(javaTrim),
	{"strip", 0}:       onText(javaStrip),
	{"isBlank", 0}:     onText(func(s string) bool { return javaStrip(s) == "" }),
	{"toLowerCase", 0}: onText(recase(strings.ToLower, cases.Lower)),
	{"toUpperCase", 0}: onText(recase(strings.ToUpper, cases.Upper)),

	{"startsWith", 1}:       onTexts(strings.HasPrefix),
	{"endsWith", 1}:         onTexts(strings.HasSuffix),
	{"concat", 1}:           onTexts(func(s, t string) string { return s + t }),
	{"compareTo", 1}:        onTexts(compareText),
	{"indexOf", 1}:          onTexts(func(s, t string) int32 { return unitIndex(s, strings.Index(s, t)) }),
	{"lastIndexOf", 1}:      onTexts(func(s, t string) int32 { return unitIndex(s, strings.LastIndex(s, t)) }),
	{"equalsIgnoreCase", 1}: equalsIgnoreCase,
	{"substring", 1}:        func(v, begin any) any { return substring(v, []any{begin, unitCount(receiver(v))}) },
	{"substring", 2}:        substring,
	{"replace", 2}:          replace,
}

// bindMethod returns the method for a call, or nil if there is none. Patterns
// are compiled here, once.
func bindMethod(name string, args []ast.Node) method {
	sig := signature{name, len(args)}
	switch sig {
	case signature{"matches", 1}:
		return onText(compilePattern(literalText(args[0], "the pattern of matches()"), true).matches)
	case signature{"split", 1}:
		return onText(compilePattern(literalText(args[0], "the pattern of split()"), false).split)
	case signature{"replaceAll", 2}:
		pattern := compilePattern(literalText(args[0], "the pattern of replaceAll()"), false)
		return onText(pattern.replacer(literalText(args[1], "the replacement of replaceAll()")))
	default:
		return methods[sig]
	}
}

// propertyMethod returns the method that SpEL calls for a property, as in
// text.length or list.empty, or nil.
func propertyMethod(name string) method {
	for sig, fn := range methods {
		if sig.arity == 0 && (sig.name == name || getterProperty(sig.name) == name) {
			return fn
		}
	}
	return nil
}

func receiver(v any) string { return needText(v, "a String method") }

func onText[T any](fn func(string) T) method {
	return func(v, _ any) any { return fn(receiver(v)) }
}

func onTexts[T any](fn func(s, t string) T) method {
	return func(v, arg any) any { return fn(receiver(v), receiver(arg)) }
}

func isEmpty(v, _ any) any {
	if text, ok := asText(v); ok {
		return text == ""
	}
	return size(v, nil) == int32(0)
}

func contains(v, arg any) any {
	if shapeOf(v) == listShape {
		return slices.ContainsFunc(elements(v), func(item any) bool { return equals(arg, item) })
	}
	return strings.Contains(receiver(v), receiver(arg))
}

func containsKey(v, key any) any {
	if shapeOf(v) != mapShape {
		fail("containsKey() needs a map, not %s", typeName(v))
	}
	_, ok := lookup(v, key)
	return ok
}

func get(v, key any) any {
	if shapeOf(v) == scalarShape {
		fail("get() needs a list or map, not %s", typeName(v))
	}
	return index(v, key)
}

func needNumber(v any) number {
	n, ok := asNumber(v)
	if !ok {
		fail("a Number method needs a number, not %s", typeName(v))
	}
	return n
}

// wholeValue drops a fraction as Java's casts do: they stop at the limits.
func wholeValue(v any, limit int64) int64 {
	switch n := needNumber(v); {
	case n.width <= long:
		return n.whole
	case math.IsNaN(n.real):
		return 0
	case n.real >= float64(limit):
		return limit
	case n.real <= float64(-limit-1):
		return -limit - 1
	default:
		return int64(n.real)
	}
}

// Java measures and indexes strings in UTF-16 units.

func toUnits(s string) []uint16 { return utf16.Encode([]rune(s)) }

func fromUnits(units []uint16) string {
	s := string(utf16.Decode(units))
	if !slices.Equal(toUnits(s), units) {
		fail("the index splits a character that takes two UTF-16 units")
	}
	return s
}

func unitCount(s string) (n int32) {
	for _, r := range s {
		n += int32(utf16.RuneLen(r))
	}
	return n
}

func unitIndex(s string, byteIndex int) int32 {
	if byteIndex < 0 {
		return -1
	}
	return unitCount(s[:byteIndex])
}

func compareText(s, t string) int32 {
	a, b := toUnits(s), toUnits(t)
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return int32(a[i]) - int32(b[i])
		}
	}
	return int32(len(a) - len(b))
}

func substring(v, args any) any {
	s := receiver(v)
	begin, end := needInt(args.([]any)[0]), needInt(args.([]any)[1])
	length := int(unitCount(s))
	if begin < 0 || begin > end || end > length {
		fail("substring(%d, %d) is out of range for length %d", begin, end, length)
	}
	if length == len(s) {
		return s[begin:end]
	}
	return fromUnits(toUnits(s)[begin:end])
}

func replace(v, args any) any {
	s, old := receiver(v), receiver(args.([]any)[0])
	if old == "" && int(unitCount(s)) != utf8.RuneCountInString(s) {
		fail("replacing empty text would split a character that takes two UTF-16 units")
	}
	return strings.ReplaceAll(s, old, receiver(args.([]any)[1]))
}

func javaTrim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return r <= ' ' })
}

func javaStrip(s string) string {
	return strings.TrimFunc(s, func(r rune) bool {
		return (unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F) && !strings.ContainsRune("\u0085\u00A0\u2007\u202F", r)
	})
}

// recase uses Unicode's full mappings beyond ASCII, as Java does: ß becomes SS.
func recase(ascii func(string) string, full func(language.Tag, ...cases.Option) cases.Caser) func(string) string {
	return func(s string) string {
		if utf8.RuneCountInString(s) == len(s) {
			return ascii(s)
		}
		return full(language.Und).String(s)
	}
}

func equalsIgnoreCase(v, arg any) any {
	fold := func(v any) string {
		return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, receiver(v))
	}
	s := fold(v)
	return arg != nil && s == fold(arg)
}
