package convert

import (
	"encoding"
	"encoding/json"
	"errors"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var (
	errNotNumber = errors.New("it is not a number")
	errFraction  = errors.New("its fraction would be lost")
	errRange     = errors.New("it is out of range")
	errNotBool   = errors.New("it is neither true nor false")
	errNotTime   = errors.New("it is neither ISO 8601 text nor a time since the epoch")
)

// coerce reads the next value into a scalar of another type, as Jackson does.
// It returns errors.ErrUnsupported to leave the value to the usual rules.
func coerce(decoder *jsontext.Decoder, into any) error {
	kind := decoder.PeekKind()
	if t, ok := into.(*time.Time); ok && kind == '[' {
		return readTimeFields(decoder, t)
	}
	set := setterFor(into, kind)
	if set == nil {
		return errors.ErrUnsupported
	}
	token, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	target := reflect.ValueOf(into).Elem()
	text := strings.TrimSpace(token.String())
	if text == "" { // Jackson reads empty text as null.
		target.SetZero()
		return nil
	}
	return set(target, text)
}

// setterFor returns nil if a JSON value of this kind needs or allows no coercion.
func setterFor(into any, kind jsontext.Kind) func(reflect.Value, string) error {
	if kind != '"' && kind != '0' && kind != 't' && kind != 'f' {
		return nil
	}
	switch into.(type) {
	case *time.Time:
		return setTime
	case *time.Duration:
		return setDuration
	case json.Unmarshaler, jsonv2.UnmarshalerFrom:
		return nil
	case encoding.TextUnmarshaler:
		if kind == '"' {
			return nil
		}
		return func(v reflect.Value, text string) error {
			return v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
		}
	}
	switch v := reflect.ValueOf(into).Elem(); {
	case v.CanInt(), v.CanUint():
		return setInteger
	case v.CanFloat():
		return setFloat
	case v.Kind() == reflect.Bool:
		return setBool
	case v.Kind() == reflect.String && kind != '"':
		return func(v reflect.Value, text string) error {
			v.SetString(text)
			return nil
		}
	default:
		return nil
	}
}

// The bounds keep exact arithmetic on a number from a message cheap.
var decimal = regexp.MustCompile(`^[-+]?\d{1,100}(\.\d{1,100})?([eE][-+]?\d{1,3})?$`)

// scaled returns a decimal number times scale, which must come out whole.
func scaled(text string, scale int64) (*big.Int, error) {
	if !decimal.MatchString(text) {
		return nil, errNotNumber
	}
	n, _ := new(big.Rat).SetString(text) // It accepts all that decimal matches.
	if !n.Mul(n, big.NewRat(scale, 1)).IsInt() {
		return nil, errFraction
	}
	return n.Num(), nil
}

func setInteger(v reflect.Value, text string) error {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && v.CanInt() && !v.OverflowInt(n) {
		v.SetInt(n)
		return nil
	}
	return setScaled(v, text, 1)
}

func setScaled(v reflect.Value, text string, scale int64) error {
	switch n, err := scaled(text, scale); {
	case err != nil:
		return err
	case v.CanInt() && n.IsInt64() && !v.OverflowInt(n.Int64()):
		v.SetInt(n.Int64())
	case v.CanUint() && n.IsUint64() && !v.OverflowUint(n.Uint64()):
		v.SetUint(n.Uint64())
	default:
		return errRange
	}
	return nil
}

func setFloat(v reflect.Value, text string) error {
	f, err := strconv.ParseFloat(text, v.Type().Bits())
	if errors.Is(err, strconv.ErrRange) {
		return errRange
	} else if err != nil {
		return errNotNumber
	}
	v.SetFloat(f)
	return nil
}

func setBool(v reflect.Value, text string) error {
	switch text {
	case "true", "True", "TRUE", "1":
		v.SetBool(true)
	case "false", "False", "FALSE", "0":
		v.SetBool(false)
	default:
		return errNotBool
	}
	return nil
}

// setDuration reads Go's integer nanoseconds and both of Jackson's forms:
// decimal seconds, and ISO text such as PT1M30S.
func setDuration(v reflect.Value, text string) error {
	if units, ok := strings.CutPrefix(text, "PT"); ok {
		// Java signs each unit of a negative duration; Go signs the first.
		if rest, negative := strings.CutPrefix(units, "-"); negative {
			units = "-" + strings.ReplaceAll(rest, "-", "")
		}
		d, err := time.ParseDuration(strings.ToLower(units))
		if err != nil {
			return errors.New("it is not an ISO 8601 duration")
		}
		v.SetInt(int64(d))
		return nil
	}
	if strings.ContainsAny(text, ".eE") {
		return setScaled(v, text, int64(time.Second))
	}
	return setInteger(v, text)
}

// Parsing accepts a fraction after the seconds of any layout.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04:05Z0700",
	"2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly,
}

// setTime reads ISO text, a Date's integer milliseconds or an Instant's decimal
// seconds. Text without a zone is UTC, as in Jackson.
func setTime(v reflect.Value, text string) error {
	into := v.Addr().Interface().(*time.Time)
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
		*into = time.UnixMilli(millis).UTC()
		return nil
	}
	if nanos, err := scaled(text, int64(time.Second)); err == nil {
		seconds, rest := nanos.DivMod(nanos, big.NewInt(int64(time.Second)), new(big.Int))
		if seconds.BitLen() > 55 { // beyond Java's Instant
			return errRange
		}
		*into = time.Unix(seconds.Int64(), rest.Int64()).UTC()
		return nil
	}
	text, _, _ = strings.Cut(text, "[") // A ZonedDateTime adds its region to the offset.
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			*into = t
			return nil
		}
	}
	return errNotTime
}

// readTimeFields reads Jackson's array form of a LocalDate or LocalDateTime.
func readTimeFields(decoder *jsontext.Decoder, into *time.Time) error {
	raw, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	var given []int
	var f [7]int
	if jsonv2.Unmarshal(raw, &given) != nil || len(given) < 3 || len(given) > len(f) {
		return errNotTime
	}
	copy(f[:], given)
	t := time.Date(f[0], time.Month(f[1]), f[2], f[3], f[4], f[5], f[6], time.UTC)
	if f != [7]int{t.Year(), int(t.Month()), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond()} {
		return errRange
	}
	*into = t
	return nil
}
