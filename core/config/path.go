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
	// folded is the form in which relaxed names compare equal.
	folded    string
	bracketed bool
}

// A path is a key split into its levels.
type path []segment

var (
	streamRoot = parsePath("spring.cloud.stream")
	shortRoot  = newSegment("streamhost")
)

func newSegment(text string) segment {
	return segment{text: text, folded: fold(text)}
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
	var p path
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '_' }) {
		p = append(p, newSegment(strings.ToLower(word)))
	}
	return p
}

// expanded spells out the short root, and reports whether p had it.
func (p path) expanded() (path, bool) {
	if len(p) == 0 || p[0].folded != shortRoot.folded {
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

// levelEnd closes each level in an id. No name can hold it.
const levelEnd = "\x00"

// id is the same for all relaxed spellings of a key. What stands in brackets is taken literally.
func (p path) id() string {
	var id strings.Builder
	for _, s := range p {
		if s.bracketed {
			id.WriteString(s.text)
		} else {
			id.WriteString(s.folded)
		}
		id.WriteString(levelEnd)
	}
	return id.String()
}

// searchKey is the form under which p is found among keys or, if loose, among variables.
func (p path) searchKey(loose bool) string {
	var key strings.Builder
	for _, s := range p {
		key.WriteString(s.searchKey(loose))
	}
	return key.String()
}

func (s segment) searchKey(loose bool) string {
	if loose {
		return squash(s.folded)
	}
	return s.folded + levelEnd
}

// spelledBy reports whether the words of a variable spell p with every level
// ending where a word ends, so that HOSTNAME is not taken for host.name.
func (p path) spelledBy(words path) bool {
	for _, s := range p {
		for want := squash(s.folded); want != ""; words = words[1:] {
			if len(words) == 0 {
				return false
			}
			var ok bool
			if want, ok = strings.CutPrefix(want, squash(words[0].folded)); !ok {
				return false
			}
		}
	}
	return len(words) == 0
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

func (p path) String() string {
	var key strings.Builder
	for i, s := range p {
		switch {
		case s.bracketed:
			key.WriteString("[" + s.text + "]")
		case i > 0:
			key.WriteString("." + s.text)
		default:
			key.WriteString(s.text)
		}
	}
	return key.String()
}
