package property

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Segment is one level of a key, as it was spelled.
type Segment struct {
	Text string
	// Folded is the form in which relaxed names compare equal, and squashed that in which variables do.
	Folded, Squashed string
	Bracketed        bool
}

// A Path is a key split into its levels.
type Path []Segment

// The roots of keys. The short one stands for that of streams.
var (
	StreamRoot   = Parse("spring.cloud.stream")
	ShortRoot    = Parse("streamhost")
	FunctionRoot = Parse("spring.cloud.function")
	PollerRoot   = Parse("spring.integration.poller")
	// OurRoots hold the keys that are not the application's. The last two are
	// Spring Boot's sections for messaging, whose keys only a binder can judge.
	OurRoots = []Path{StreamRoot, FunctionRoot, PollerRoot, Parse("spring.rabbitmq"), Parse("spring.kafka")}
)

// NewSegment returns a level without brackets.
func NewSegment(text string) Segment {
	return Segment{Text: text, Folded: Fold(text), Squashed: Squash(text)}
}

// Fold drops what Spring ignores in a name: case, dashes, underscores and the
// bar between composed functions.
func Fold(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || r == '|' {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
}

// Squash leaves only what the name of an environment variable can tell.
func Squash(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
}

// Parse splits a.b[c.d][0] into a, b, c.d and 0.
func Parse(key string) Path {
	var p Path
	for key != "" {
		if key[0] == '.' {
			key = key[1:]
			continue
		}
		var s Segment
		if end := strings.IndexByte(key, ']'); key[0] == '[' && end > 0 {
			s, key = NewSegment(key[1:end]), key[end+1:]
			s.Bracketed = true
		} else {
			end = 1 + strings.IndexAny(key[1:], ".[")
			if end == 0 {
				end = len(key)
			}
			s, key = NewSegment(strings.TrimSpace(key[:end])), key[end:]
		}
		if s.Text != "" {
			p = append(p, s)
		}
	}
	return p
}

// ParseVariable splits the name of an environment variable into its words. One
// level of a key may span several of them.
func ParseVariable(name string) Path {
	return Path{}.With(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '_' })...)
}

// Expanded spells out the short root, and reports whether p had it.
func (p Path) Expanded() (Path, bool) {
	if !p.HasPrefix(ShortRoot) {
		return p, false
	}
	return slices.Concat(StreamRoot, p[1:]), true
}

// With returns p followed by one level for each name.
func (p Path) With(names ...string) Path {
	p = slices.Clip(p)
	for _, name := range names {
		p = append(p, NewSegment(name))
	}
	return p
}

// HasPrefix compares levels in their relaxed form.
func (p Path) HasPrefix(prefix Path) bool {
	return len(p) >= len(prefix) && slices.EqualFunc(p[:len(prefix)], prefix, func(a, b Segment) bool {
		return a.Folded == b.Folded
	})
}

// ID is the same for all relaxed spellings of a key. What stands in brackets is taken literally.
func (p Path) ID() (id string) {
	for _, s := range p {
		if s.Bracketed {
			s.Folded = s.Text
		}
		id += s.Folded + "\x00" // which no name can hold
	}
	return id
}

// Squashed is all that a variable can tell of p.
func (p Path) Squashed() string { return Squash(p.Join("")) }

// CutWords returns the words of a variable that follow prefix. Every level must
// end where a word ends, so that HOSTNAME is not taken for host.name.
func (p Path) CutWords(prefix Path) (rest Path, ok bool) {
	for _, s := range prefix {
		for want := s.Squashed; want != ""; p = p[1:] {
			if len(p) == 0 || !strings.HasPrefix(want, p[0].Squashed) {
				return nil, false
			}
			want = want[len(p[0].Squashed):]
		}
	}
	return p, true
}

// Index returns the position in a list that s stands for.
func (s Segment) Index() (int, bool) {
	index, err := strconv.ParseUint(s.Text, 10, 31)
	return int(index), err == nil
}

// List returns the key of the list that p is an item of, or p itself.
func (p Path) List() (Path, bool) {
	if last := len(p) - 1; last >= 0 && p[last].Bracketed {
		if _, ok := p[last].Index(); ok {
			return p[:last], true
		}
	}
	return p, false
}

// Join returns the levels as they were spelled, without brackets.
func (p Path) Join(separator string) string {
	texts := make([]string, len(p))
	for i, s := range p {
		texts[i] = s.Text
	}
	return strings.Join(texts, separator)
}

func (p Path) String() (key string) {
	for _, s := range p {
		if s.Bracketed {
			key += "[" + s.Text + "]"
		} else {
			key += "." + s.Text
		}
	}
	return strings.TrimPrefix(key, ".")
}
