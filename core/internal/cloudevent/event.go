// Package cloudevent reads and writes CloudEvents 1.0, in binary mode and as structured JSON.
package cloudevent

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Attributes describe an event. core.Event has the same fields, and says what they mean.
type Attributes struct {
	ID, Source, Type    string
	Subject, DataSchema string
	Time                time.Time
	Extensions          map[string]any
}

// Event is a message as a CloudEvent.
type Event struct {
	Attributes
	// Structured is set if the body holds the attributes too.
	Structured bool
	// Data is a copy that only a structured event has.
	Data     []byte
	DataType string
	// Err says why a structured event could not be read.
	Err error
}

const (
	versionName  = "specversion"
	dataTypeName = "datacontenttype"
	version      = "1.0"
)

// MessageID joins the two attributes that tell events apart. It is empty if one is missing.
func (a *Attributes) MessageID() string {
	switch {
	case a.ID == "" || a.Source == "":
		return ""
	case strings.ContainsAny(a.Source, ` "`): // no URI has these, but a sender may not care
		return strconv.Quote(a.Source) + " " + a.ID
	}
	return a.Source + " " + a.ID
}

func (a *Attributes) text(name string) *string {
	switch name {
	case "id":
		return &a.ID
	case "source":
		return &a.Source
	case "type":
		return &a.Type
	case "subject":
		return &a.Subject
	case "dataschema":
		return &a.DataSchema
	}
	return nil
}

// set takes an attribute as it has arrived.
func (e *Event) set(name string, value any) {
	if data, ok := value.([]byte); ok { // as all do from Kafka's other clients
		value = string(data)
	}
	switch field := e.text(name); {
	case value == nil, name == versionName:
	case field != nil:
		*field = textOf(value)
	case name == dataTypeName:
		e.DataType = textOf(value)
	case name == "time":
		e.Time, _ = time.Parse(time.RFC3339Nano, strings.ToUpper(textOf(value))) // it is optional, so a bad one counts as none
	case e.Extensions == nil:
		e.Extensions = map[string]any{name: value}
	default:
		e.Extensions[name] = value
	}
}

// all yields the attributes that are set, but for the type of the data.
func (a *Attributes) all() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		more := yield(versionName, version)
		for _, name := range []string{"id", "source", "type", "subject", "dataschema"} {
			more = more && (*a.text(name) == "" || yield(name, *a.text(name)))
		}
		more = more && (a.Time.IsZero() || yield("time", textOf(a.Time)))
		for _, name := range slices.Sorted(maps.Keys(a.Extensions)) {
			more = more && yield(name, a.Extensions[name])
		}
	}
}

// textOf gives the specification's text for a value.
func textOf(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case time.Time:
		return value.Format(time.RFC3339Nano)
	case []byte:
		return base64.StdEncoding.EncodeToString(value)
	}
	return fmt.Sprint(value)
}

// Or fills in what the attributes lack from others.
func (a Attributes) Or(other Attributes) Attributes {
	extensions := map[string]any{}
	maps.Copy(extensions, other.Extensions)
	maps.Copy(extensions, a.Extensions)
	return Attributes{
		ID: cmp.Or(a.ID, other.ID), Source: cmp.Or(a.Source, other.Source), Type: cmp.Or(a.Type, other.Type),
		Subject: cmp.Or(a.Subject, other.Subject), DataSchema: cmp.Or(a.DataSchema, other.DataSchema),
		Time: cmp.Or(a.Time, other.Time), Extensions: extensions,
	}
}

// Over fills in what an event lacks from an earlier one, which may be nil.
func (e *Event) Over(earlier *Event) *Event {
	if earlier == nil {
		return e
	}
	return &Event{Attributes: e.Or(earlier.Attributes), Structured: e.Structured || earlier.Structured, Err: cmp.Or(e.Err, earlier.Err)}
}

// TypeOf returns the name of a type which the application has declared, as Spring takes a class's.
func TypeOf(value any, otherwise string) string {
	t := reflect.TypeOf(value)
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.PkgPath() == "" {
		return otherwise
	}
	return t.String()
}

var extensionName = regexp.MustCompile(`^[a-z0-9]+$`)

// Check refuses extensions that other readers would.
func (a *Attributes) Check() error {
	var errs []error
	for name, value := range a.Extensions {
		if !extensionName.MatchString(name) || a.text(name) != nil || slices.Contains([]string{versionName, dataTypeName, "time", "data"}, name) {
			errs = append(errs, fmt.Errorf("the event's extension %q needs a name of its own, in lower-case letters and digits", name))
		}
		switch value := value.(type) {
		case string, bool, int32, []byte, time.Time:
		case int:
			if value != int(int32(value)) {
				errs = append(errs, fmt.Errorf("the event's extension %q does not fit 32 bits; send it as text", name))
			}
		default:
			errs = append(errs, fmt.Errorf("the event's extension %q is a %T; want a string, bool, int, []byte or time.Time", name, value))
		}
	}
	return errors.Join(errs...)
}
