package spel

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
)

// width orders Java's number types: an operation takes its wider operand's.
type width int

const (
	integer width = iota
	long
	float
	double
)

type number struct {
	width width
	whole int64   // of an integer or long
	real  float64 // of a float or double
}

func asNumber(v any) (number, bool) {
	switch v := v.(type) {
	case int32:
		return number{width: integer, whole: int64(v)}, true
	case int64:
		return number{width: long, whole: v}, true
	case float32:
		return number{width: float, real: float64(v)}, true
	case float64:
		return number{width: double, real: v}, true
	case json.Number:
		f, err := v.Float64()
		if err != nil || !isDecimal(v) {
			fail("a number is beyond 64 bits; use its text, with toString()")
		}
		return number{width: double, real: f}, true
	default:
		return number{}, false
	}
}

func isDecimal(n json.Number) bool { return strings.ContainsAny(string(n), ".eE") }

// as returns the value that n has as a float or a double.
func (n number) as(w width) float64 {
	switch {
	case n.width >= float:
		return n.real
	case w == float:
		return float64(float32(n.whole))
	default:
		return float64(n.whole)
	}
}

// numbers returns both operands and their common width, if both are numbers.
func numbers(a, b any) (x, y number, w width, ok bool) {
	if a == nil || b == nil {
		return x, y, w, false
	}
	if x, ok = asNumber(a); ok {
		y, ok = asNumber(b)
	}
	return x, y, max(x.width, y.width), ok
}

// calculate applies one of + - * / %.
func calculate(operator byte, a, b any) any {
	if operator == '+' && (isText(a) || isText(b)) {
		return concatenated(a) + concatenated(b)
	}
	if text, ok := a.(string); ok && operator == '-' && unitCount(text) == 1 {
		if n, ok := b.(int32); ok { // SpEL steps back from a single character: '3' - 1 is '2'.
			return fromUnits([]uint16{toUnits(text)[0] - uint16(n)})
		}
	}
	x, y, w, ok := numbers(a, b)
	if !ok {
		fail("%c needs numbers, not %s and %s", operator, typeName(a), typeName(b))
	}
	if w >= float {
		// Rounding a double result gives the float result for these five.
		result := calculateReal(operator, x.as(w), y.as(w))
		if w == float {
			return float32(result)
		}
		return result
	}
	result := calculateWhole(operator, x.whole, y.whole)
	if w == integer {
		return int32(result)
	}
	return result
}

func calculateReal(operator byte, x, y float64) float64 {
	if operator == '%' {
		return math.Mod(x, y)
	}
	return calculateCommon(operator, x, y)
}

func calculateWhole(operator byte, x, y int64) int64 {
	if y == 0 && (operator == '/' || operator == '%') {
		fail("division by zero")
	}
	if operator == '%' {
		return x % y
	}
	return calculateCommon(operator, x, y)
}

func calculateCommon[T int64 | float64](operator byte, x, y T) T {
	switch operator {
	case '+':
		return x + y
	case '-':
		return x - y
	case '*':
		return x * y
	default:
		return x / y
	}
}

func isText(v any) bool {
	switch v.(type) {
	case string, []byte:
		return true
	default:
		return false
	}
}

func concatenated(v any) string {
	if v == nil {
		return "null"
	}
	return must(toText(v))
}

// nullIfEmpty is the left side of ?:, where SpEL counts empty text as null.
func nullIfEmpty(v any) any {
	if text, ok := asText(v); ok && text == "" {
		return nil
	}
	return v
}

var comparisons = map[string]func(a, b any) any{
	"==": func(a, b any) any { return equal(a, b) },
	"!=": func(a, b any) any { return !equal(a, b) },
	"<":  func(a, b any) any { return order(a, b) < 0 },
	"<=": func(a, b any) any { return order(a, b) <= 0 },
	">":  func(a, b any) any { return order(a, b) > 0 },
	">=": func(a, b any) any { return order(a, b) >= 0 },
}

// equal is ==, which unlike equals compares numbers of different types.
func equal(a, b any) bool {
	if _, _, _, ok := numbers(a, b); ok {
		return order(a, b) == 0
	}
	return equals(a, b)
}

// order is negative, zero or positive as a is below, at or above b, and NaN if
// either is NaN, so that every comparison is false. Null is below everything.
func order(a, b any) float64 {
	if x, y, w, ok := numbers(a, b); ok {
		if w <= long {
			return float64(cmp.Compare(x.whole, y.whole))
		}
		if math.IsNaN(x.real) || math.IsNaN(y.real) {
			return math.NaN()
		}
		return float64(cmp.Compare(x.as(w), y.as(w)))
	}
	if a == nil || b == nil {
		return rank(a != nil) - rank(b != nil)
	}
	if isText(a) && isText(b) {
		return float64(compareText(must(toText(a)), must(toText(b))))
	}
	switch x := a.(type) {
	case bool:
		if y, ok := b.(bool); ok {
			return rank(x) - rank(y)
		}
	case time.Time:
		if y, ok := b.(time.Time); ok {
			return float64(x.Compare(y))
		}
	}
	return fail("cannot compare %s with %s", typeName(a), typeName(b)).(float64)
}

func rank(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// equals is Java's equals method.
func equals(a, b any) bool { return equalsAt(a, b, 0) }

func equalsAt(a, b any, depth int) bool {
	if a == nil || b == nil {
		return a == b
	}
	switch x := a.(type) {
	case string:
		if y, ok := b.([]byte); ok {
			return x == string(y)
		}
		return a == b
	case []byte:
		y, ok := asText(b)
		return ok && string(x) == y
	case bool, int32, int64, json.Number:
		return a == b
	case float32, float64: // By their bits: NaN equals itself, and 0.0 is not -0.0.
		return reflect.TypeOf(a) == reflect.TypeOf(b) && must(toText(a)) == must(toText(b))
	case time.Time:
		y, ok := b.(time.Time)
		return ok && x.Equal(y)
	default:
		return equalObjects(a, b, depth)
	}
}

func equalObjects(a, b any, depth int) bool {
	if depth > maxNesting {
		fail("cannot compare values nested more than %d deep", maxNesting)
	}
	same := func(a, b any) bool { return equalsAt(a, b, depth+1) }
	if x, ok := asUUID(a); ok {
		y, ok := asUUID(b)
		return ok && x == y
	}
	switch shape := shapeOf(a); {
	case shape != shapeOf(b):
		return false
	case shape == listShape:
		return slices.EqualFunc(elements(a), elements(b), same)
	case shape == mapShape:
		return maps.EqualFunc(entries(a), entries(b), same)
	default:
		return fail("cannot compare %s as a whole; compare its fields", typeName(a)).(bool)
	}
}
