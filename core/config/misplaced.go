package config

import (
	"slices"

	"github.com/streamhost/streamhost/internal/suggest"
)

var (
	hostSections   = []string{"bindings", "binders", "default", "pipes", "poller", "function"}
	binderSections = []string{"binder", "bindings", "default"}
)

// binderWord returns the rabbit of a key such as rabbit.binder.nodes. Which
// words name binders is not known until the registry has been read.
func (m match) binderWord() (path, bool) {
	for i := 1; i < len(m.rest) && (i == 1 || m.loose); i++ {
		if slices.Contains(binderSections, m.rest[i].folded) && (!m.loose || i+1 < len(m.rest)) {
			return m.rest[:i], true
		}
	}
	return nil, false
}

// nearestSection corrects a key below the stream root whose section is misspelt or missing.
func (m match) nearestSection() (string, bool) {
	if len(m.rest) < 2 {
		return "", false
	}
	root := streamRoot
	if m.strict {
		root = path{shortRoot}
	}
	if section, ok := suggest.Nearest(m.rest[0].text, hostSections); ok && section != m.rest[0].folded {
		if _, isBinder := binderTable.exact[m.rest[len(m.rest)-1:].searchKey(false)]; section == "binders" && !isBinder {
			section = "bindings"
		}
		return slices.Concat(root.with(section), m.rest[1:]).String(), true
	}
	if slices.Contains(hostSections, m.rest[0].folded) {
		return "", false
	}
	if section, ok := suggest.Nearest(m.rest[1].text, binderSections); ok {
		return slices.Concat(root.with(m.rest[0].text, section), m.rest[2:]).String(), true
	}
	if option, _ := bindingTable.find(match{m.entry, m.rest[1:]}); option != nil {
		return slices.Concat(root.with("bindings"), m.rest).String(), true
	}
	return "", false
}

// checkRoot warns of a binding whose root is misspelt or wrongly indented,
// which would otherwise pass for one of the application's keys.
func (e *entry) checkRoot(r *report) {
	last := len(e.path) - 1
	if e.loose || last < 2 || e.path[last].folded != "destination" || e.path[last-2].folded != "bindings" {
		return
	}
	root := e.path[:last-2]
	_, near := suggest.Nearest(root.String(), []string{shortRoot.text, "stream", "cloud.stream", streamRoot.String()})
	if near || len(root) == 0 || root[0].folded == "spring" {
		r.warn(e, "unknown key; did you mean %s?", slices.Concat(streamRoot, e.path[last-2:]))
	}
}
