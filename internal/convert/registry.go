// Package convert turns values into message bodies and back, by content type.
package convert

import (
	"cmp"
	"fmt"
	"mime"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Content types come from messages, so their length and number are bounded.
const (
	maxContentType = 1024
	maxCached      = 256
)

// A Converter turns values into message bodies and back. It must be safe for
// concurrent use.
type Converter interface {
	// Marshal returns the body for v.
	Marshal(v any) ([]byte, error)
	// Unmarshal fills the value that into points to. It must not keep data.
	Unmarshal(data []byte, into any) error
}

// A Registry finds the converter for a content type. It is safe for
// concurrent use.
type Registry struct {
	cache sync.Map // content type as written -> Converter

	mu         sync.Mutex
	cached     int
	registered []registration // most specific first
}

type registration struct {
	pattern   string
	converter Converter
}

// NewRegistry returns a registry with the built-in converters.
func NewRegistry() *Registry { return &Registry{} }

var mediaPattern = regexp.MustCompile(`^[\w!#$&^.+*-]+/[\w!#$&^.+*-]+$`)

// Register makes c the converter for mediaType, which is a type such as
// text/csv or a pattern such as application/*+avro. An exact type beats a
// pattern, a longer pattern a shorter one, and either beats what is built in.
func (r *Registry) Register(mediaType string, c Converter) error {
	pattern := strings.ToLower(strings.TrimSpace(mediaType))
	if !mediaPattern.MatchString(pattern) {
		return fmt.Errorf("cannot register a converter for %q: give a type without parameters, such as text/csv or application/*+avro", mediaType)
	}
	if c == nil {
		return fmt.Errorf("the converter for %s is nil", pattern)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.registered, func(e registration) bool { return e.pattern == pattern }) {
		return fmt.Errorf("two converters are registered for %s; keep one", pattern)
	}
	r.registered = append(r.registered, registration{pattern, c})
	slices.SortStableFunc(r.registered, func(a, b registration) int {
		return cmp.Compare(b.specificity(), a.specificity())
	})
	r.forget()
	return nil
}

func (e registration) specificity() int {
	if strings.Contains(e.pattern, "*") {
		return len(e.pattern)
	}
	return maxContentType
}

// For returns the converter for contentType; an empty one means JSON. It fails
// only for a content type longer than 1 KiB: since []byte passes under every
// type, an unknown type or charset is reported by the converter, and only for
// values that need it.
func (r *Registry) For(contentType string) (Converter, error) {
	if c, ok := r.cache.Load(contentType); ok {
		return c.(Converter), nil
	}
	if len(contentType) > maxContentType {
		return nil, fmt.Errorf("the content type is %d bytes long; the limit is %d", len(contentType), maxContentType)
	}
	contentType = strings.Clone(contentType) // It may be part of a large buffer.
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cached >= maxCached {
		r.forget()
	}
	c := r.resolve(contentType)
	r.cache.Store(contentType, c)
	r.cached++
	return c, nil
}

func (r *Registry) forget() {
	r.cache.Clear()
	r.cached = 0
}

func (r *Registry) resolve(contentType string) Converter {
	media, params := split(contentType)
	for _, e := range r.registered {
		if ok, _ := path.Match(e.pattern, media); ok { // Register checked the pattern.
			return &guarded{media, e.converter}
		}
	}
	return &guarded{media, builtin(media, charsetOf(params))}
}

func builtin(media, charset string) Converter {
	switch {
	case hasSyntax(media, "json"):
		return inCharset(charset, jsonConverter{})
	case hasSyntax(media, "xml"):
		return inCharset(charset, xmlConverter{transcoded: charset != ""})
	case strings.HasPrefix(media, "text/"):
		return inCharset(charset, textConverter{})
	case hasSyntax(media, "protobuf"), media == "application/vnd.google.protobuf":
		return protobufConverter{}
	case hasSyntax(media, "gob"):
		return gobConverter{}
	case media == "application/octet-stream":
		return octetConverter{}
	default:
		return inCharset(charset, opaqueConverter{})
	}
}

// IsJSON reports whether contentType is JSON: application/json, a +json type,
// or empty, since JSON is the default.
func IsJSON(contentType string) bool {
	if contentType == "application/json" {
		return true
	}
	media, _ := split(contentType)
	return hasSyntax(media, "json")
}

// hasSyntax reports whether media's subtype is name, x-name or ends in +name.
func hasSyntax(media, name string) bool {
	rest, ok := strings.CutSuffix(media, name)
	return ok && (strings.HasSuffix(rest, "/") || strings.HasSuffix(rest, "/x-") || strings.HasSuffix(rest, "+"))
}

// split returns the media type in lower case, and the text of its parameters.
// Spring's Kafka binder writes the header as a JSON string, quotes included.
func split(contentType string) (media, params string) {
	contentType = strings.TrimSpace(contentType)
	if strings.HasPrefix(contentType, `"`) {
		contentType = unquote([]byte(contentType))
	}
	media, params, _ = strings.Cut(contentType, ";")
	return cmp.Or(strings.ToLower(strings.TrimSpace(media)), "application/json"), params
}

// charsetOf reads each parameter alone, so a malformed one hides no other.
func charsetOf(params string) string {
	for param := range strings.SplitSeq(params, ";") {
		if _, values, _ := mime.ParseMediaType("a/b;" + param); values["charset"] != "" {
			return values["charset"]
		}
	}
	return ""
}
