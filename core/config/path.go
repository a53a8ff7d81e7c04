package config

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A segment is one level of a key, as it was spelled.
type segment struct {
	text string
	// folded is the form in which relaxed names compare equal, and squashed that in which variables do.
	folded, squashed string
	bracketed        bool
}

// A path is a key split into its levels.
type path []segment

// The roots of keys. The short one stands for that of streams.
var (
	streamRoot   = parsePath("spring.cloud.stream")
	shortRoot    = parsePath("streamhost")
	functionRoot = parsePath("spring.cloud.function")
	pollerRoot   = parsePath("spring.integration.poller")
	// ourRoots hold the keys that are not the application's. The last two are
	// Spring Boot's sections for messaging, whose keys only a binder can judge.
	ourRoots = []path{streamRoot, functionRoot, pollerRoot, parsePath("spring.rabbitmq"), parsePath("spring.kafka")}
)

func newSegment(text string) segment {
	return segment{text: text, folded: fold(text), squashed: squash(text)}
}

// fold drops what Spring ignores in a name: case, dashes, underscores and the
// bar between composed functions.
func fold(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || r == '|' {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
}

// squash leaves only what the name of an environment variable can tell.
func squash(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
}

// parsePath splits a.b[c.d][0] into a, b, c.d and 0.
func parsePath(key string) path {
	var p path
	for key != "" {
		if key[0] == '.' {
			key = key[1:]
			continue
		}
		var s segment
		if end := strings.IndexByte(key, ']'); key[0] == '[' && end > 0 {
			s, key = newSegment(key[1:end]), key[end+1:]
			s.bracketed = true
		} else {
			if end = 1 + strings.IndexAny(key[1:], ".["); end == 0 {
				end = len(key)
			}
			s, key = newSegment(strings.TrimSpace(key[:end])), key[end:]
		}
		if s.text != "" {
			p = append(p, s)
		}
	}
	return p
}

// parseVariable splits the name of an environment variable into its words. One
// level of a key may span several of them.
func parseVariable(name string) path {
	return path{}.with(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '_' })...)
}

// expanded spells out the short root, and reports whether p had it.
func (p path) expanded() (path, bool) {
	if !p.hasPrefix(shortRoot) {
		return p, false
	}
	return slices.Concat(streamRoot, p[1:]), true
}

// with returns p followed by one level for each name.
func (p path) with(names ...string) path {
	p = slices.Clip(p)
	for _, name := range names {
		p = append(p, newSegment(name))
	}
	return p
}

func (p path) hasPrefix(prefix path) bool {
	return len(p) >= len(prefix) && slices.EqualFunc(p[:len(prefix)], prefix, func(a, b segment) bool {
		return a.folded == b.folded
	})
}

// id is the same for all relaxed spellings of a key. What stands in brackets is taken literally.
func (p path) id() (id string) {
	for _, s := range p {
		if s.bracketed {
			s.folded = s.text
		}
		id += s.folded + "\x00" // which no name can hold
	}
	return id
}

// squashed is all that a variable can tell of p.
func (p path) squashed() string { return squash(p.join("")) }

// cutWords returns the words of a variable that follow prefix. Every level must
// end where a word ends, so that HOSTNAME is not taken for host.name.
func (p path) cutWords(prefix path) (rest path, ok bool) {
	for _, s := range prefix {
		for want := s.squashed; want != ""; p = p[1:] {
			if len(p) == 0 || !strings.HasPrefix(want, p[0].squashed) {
				return nil, false
			}
			want = want[len(p[0].squashed):]
		}
	}
	return p, true
}

// index returns the position in a list that s stands for.
func (s segment) index() (int, bool) {
	index, err := strconv.ParseUint(s.text, 10, 31)
	return int(index), err == nil
}

// list returns the key of the list that p is an item of, or p itself.
func (p path) list() (path, bool) {
	if last := len(p) - 1; last >= 0 && p[last].bracketed {
		if _, ok := p[last].index(); ok {
			return p[:last], true
		}
	}
	return p, false
}

func (p path) join(separator string) string {
	texts := make([]string, len(p))
	for i, s := range p {
		texts[i] = s.text
	}
	return strings.Join(texts, separator)
}

func (p path) String() (key string) {
	for _, s := range p {
		if s.bracketed {
			key += "[" + s.text + "]"
		} else {
			key += "." + s.text
		}
	}
	return strings.TrimPrefix(key, ".")
}
