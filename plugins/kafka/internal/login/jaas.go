package login

import (
	"maps"
	"regexp"
	"strings"
)

var (
	jaasOption = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// module holds the options of a JAAS login module that have not been taken yet.
type module map[string]string

func (p Properties) module(options map[string]string) module {
	m := module{}
	if p.JAAS == "" {
		maps.Copy(m, options)
	}
	for _, match := range jaasOption.FindAllStringSubmatch(p.JAAS, -1) {
		m[match[1]] = jaasEscape.ReplaceAllString(match[2]+match[3], "$1") + match[4]
	}
	return m
}

// Given reports whether the settings hold a login. A shared file may have one whose username and password are blank.
func (p Properties) Given(options map[string]string) bool {
	m := p.module(options)
	_, named := m["username"]
	return m["username"]+m["password"]+p.OAuthSecret != "" || p.JAAS != "" && !named
}

// take ignores case, which a key from a variable has lost.
func (m module) take(name string) (value string) {
	for key := range m {
		if strings.EqualFold(key, name) {
			value = m[key]
			delete(m, key)
		}
	}
	return value
}

func (m module) takeSwitch(name string) bool { return strings.EqualFold(m.take(name), "true") }

// drop takes options that would change nothing here.
func (m module) drop(names ...string) {
	for _, name := range names {
		m.take(name)
	}
}
