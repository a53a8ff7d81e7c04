// Package serde is what the host knows of a schema registry: its settings, and an interface
// that core/schemaregistry implements. So only a program that imports that links the formats.
package serde

import (
	"context"
	"errors"
	"reflect"
	"time"
)

// Import is the package that sets [Open].
const Import = "github.com/streamhost/streamhost/core/schemaregistry"

// Open returns the serde for keys or values, without a request. It is nil unless [Import] is linked.
var Open func(settings Settings, part Part, maxSize int) (Serde, error)

var (
	// ErrUnavailable marks what is the registry's fault, or its settings', and not a message's.
	ErrUnavailable = errors.New("the schema registry is unavailable")
	// ErrLogin comes with ErrUnavailable when the registry and the settings do not trust each other.
	ErrLogin = errors.New("the login failed")
)

// Serde writes and reads keys or values in Confluent's wire format. It is safe for
// concurrent use, and neither keeps nor changes its arguments.
type Serde interface {
	// Fetch gets the schema that data names. It fails only with [ErrUnavailable].
	// That the registry lacks a schema is believed only if it has said so since the data was received.
	Fetch(ctx context.Context, data []byte, received time.Time) error
	// Decode fills what into points to.
	Decode(ctx context.Context, data []byte, into any) error
	// JSON returns the fields.
	JSON(ctx context.Context, data []byte) ([]byte, error)
	// Encode takes bytes for the wire format if they are [Framed], and else for JSON or text.
	Encode(ctx context.Context, destination string, value any) ([]byte, error)
	// Check finds or registers the schema for a type, if the type tells which that is.
	Check(ctx context.Context, destination string, t reflect.Type) error
}

// HeaderSize is that of the zero byte and the schema's id.
const HeaderSize = 5

// Framed reports whether data starts as the wire format does, and as no text does.
func Framed(data []byte) bool { return len(data) >= HeaderSize && data[0] == 0 }
