package spel

import (
	"regexp"
	"strings"
)

// pattern is a Java regular expression, of the subset that Go can run alike.
type pattern struct {
	re         *regexp.Regexp
	ignoreCase bool
}

var (
	leadingFlags = regexp.MustCompile(`^\(\?[is]+\)`)
	// patternPart matches a quoted run, an escape, a group's opening, or one character.
	patternPart = regexp.MustCompile(`(?s)\\Q.*?(\\E|$)|\\[pP](\{\w*\}|.)|\\.|\(\?.|&&|.`)
	// sameEscape matches the escapes that mean the same in both dialects.
	sameEscape = regexp.MustCompile(`(?s)^\\([^[:alnum:]]|[dDwWtnrfaxAz]|Q.*|[pP]([LMNPSZ]|\{[LMNPSZ][a-z]?\}))$`)
)

// compilePattern compiles source to match whole strings, or else parts of them.
func compilePattern(source string, whole bool) pattern {
	flags := leadingFlags.FindString(source)
	p := pattern{ignoreCase: strings.Contains(flags, "i")}
	parts := patternPart.FindAllString(source[len(flags):], -1)
	var out strings.Builder
	inClass := false
	for i, part := range parts {
		rest := strings.TrimLeft(strings.Join(parts[i+1:min(i+3, len(parts))], ""), ")")
		translated, ok := translatePart(part, inClass, strings.Contains(flags, "s"))
		switch {
		case part == "$" && !inClass:
			// Java's $ also matches before a last line break.
			ok = whole && (rest == "" || rest[0] == '|')
		case part == "[" && !inClass:
			inClass, ok = true, !strings.HasPrefix(strings.TrimPrefix(rest, "^"), "]")
		case part == "]":
			inClass = false
		case p.ignoreCase && (len(part) != len([]rune(part)) || strings.HasPrefix(strings.ToLower(part), `\p`) || part == `\x`):
			ok = false // Java ignores the case of ASCII letters only.
		}
		if !ok {
			fail("%s in the pattern '%s' is not supported: Go would read it differently from Java", part, source)
		}
		out.WriteString(translated)
	}
	re, err := regexp.Compile(flags + out.String())
	if err == nil && whole {
		re, err = regexp.Compile(flags + `\A(?:` + out.String() + `)\z`)
	}
	if err != nil {
		fail("the pattern '%s' is not supported: %w", source, err)
	}
	if !whole && re.MatchString("") {
		fail("the pattern '%s' matches empty text, which split() and replaceAll() do not support", source)
	}
	p.re = re
	return p
}

func translatePart(part string, inClass, dotAll bool) (string, bool) {
	const space = `\t-\r `
	switch {
	case part == `\s` && inClass:
		return `[:space:]`, true
	case part == `\S` && inClass:
		return `[:^space:]`, true
	case part == `\s`:
		return `[` + space + `]`, true
	case part == `\S`:
		return `[^` + space + `]`, true
	case part[0] == '\\':
		return part, sameEscape.MatchString(part)
	case inClass:
		return part, !strings.Contains(part, "[") && part != "&&" && part != "(?]"
	case part == "." && !dotAll:
		return `[^\n\r\x{85}\x{2028}\x{2029}]`, true
	default:
		return part, !strings.HasPrefix(part, "(?") || part == "(?:"
	}
}

// check refuses the two characters that Go, unlike Java, folds into ASCII.
func (p pattern) check(s string) string {
	if p.ignoreCase && strings.ContainsAny(s, "\u017F\u212A") {
		fail("(?i) is not supported on text with a long s or a Kelvin sign")
	}
	return s
}

func (p pattern) matches(s string) bool { return p.re.MatchString(p.check(s)) }

// split is String.split, which drops empty strings from the end.
func (p pattern) split(s string) []string {
	parts := p.re.Split(p.check(s), -1)
	for s != "" && len(parts) > 0 && parts[len(parts)-1] == "" {
		parts = parts[:len(parts)-1]
	}
	return parts
}

var replacementPart = regexp.MustCompile(`(?s)\\.?|\$\d?`)

// replacer returns String.replaceAll for a replacement in Java's syntax.
func (p pattern) replacer(replacement string) func(string) string {
	template := replacementPart.ReplaceAllStringFunc(replacement, func(part string) string {
		switch {
		case part == `\$`:
			return "$$"
		case len(part) > 1 && part[0] == '\\':
			return part[1:]
		case len(part) == 1 || int(part[1]-'0') > p.re.NumSubexp() || p.re.NumSubexp() > 9:
			fail("%s in the replacement '%s' is not one of the pattern's groups, of which it may have nine", part, replacement)
		}
		return "${" + part[1:] + "}"
	})
	return func(s string) string { return p.re.ReplaceAllString(p.check(s), template) }
}
