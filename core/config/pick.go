package config

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// A picker turns the entries of one section into the values of its options.
type picker struct {
	table    *table
	resolver *resolver
	report   *report

	values sdk.Options
	// sources holds the entry behind each option that has a value, and levels the call of add that brought it.
	sources map[string]*entry
	levels  map[string]int
	level   int
}

func newPicker(t *table, placeholders *resolver, r *report) *picker {
	return &picker{
		table: t, resolver: placeholders, report: r,
		values: sdk.Options{}, sources: map[string]*entry{}, levels: map[string]int{},
	}
}

// add picks from matches, which override those of earlier calls, and returns the ones that no option takes.
func (p *picker) add(matches []match) (unknown []match) {
	p.level++
	var options []*sdk.Option
	found := map[*sdk.Option][]match{}
	for _, m := range matches {
		option, below := p.table.find(m)
		if option == nil {
			unknown = append(unknown, m)
			continue
		}
		if found[option] == nil {
			options = append(options, option)
		}
		found[option] = append(found[option], below)
	}
	for _, option := range options {
		switch matches := found[option]; option.Type {
		case sdk.TypeMap:
			p.pickMap(option, matches)
		case sdk.TypeList:
			p.pickList(option, matches)
		case sdk.TypeIgnored, sdk.TypeRefused:
			p.pickUnsupported(option, matches)
		default:
			p.pickOne(*option, matches[len(matches)-1])
		}
	}
	return unknown
}

// resolve fills in placeholders, and reports a value that Spring reads otherwise.
func (p *picker) resolve(option sdk.Option, e *entry) (value, bool) {
	v := p.resolver.resolve(e)
	err := v.err
	if err == nil && !option.Secret {
		err = v.dispute(e, func(ours, springs string) bool { return isSame(option, ours, springs) })
	}
	if err != nil {
		p.report.fail(e, "%v", err)
	}
	return v, err == nil
}

// trimmedBySpring matches the options that Spring parses, so that blanks around them do not count.
var trimmedBySpring = regexp.MustCompile(`(expression|definition|content-type|cron)$`)

// isSame reports whether our reading of a text and Spring's give an option the same value.
func isSame(option sdk.Option, ours, springs string) bool {
	switch {
	case option.Type == sdk.TypeMap: // which holds a client's settings, where yes and true are one switch
		return sameTrimmed(ours, springs) || springs == "true" || springs == "false"
	case option.Type == sdk.TypeList || trimmedBySpring.MatchString(option.Name):
		return sameTrimmed(ours, springs)
	}
	ours, _ = option.Normalize(ours)
	springs, err := option.Normalize(springs)
	return err != nil || ours == springs || takesKeys(&option)
}

func (p *picker) note(option *sdk.Option, e *entry) {
	p.sources[option.Name], p.levels[option.Name] = e, p.level
}

func (p *picker) pickOne(option sdk.Option, m match) {
	if len(m.rest) > 0 {
		p.report.fail(m.entry, "want one value, not a list; write several as a,b, and put a value that starts with [ in quotes")
		return
	}
	v, ok := p.resolve(option, m.entry)
	// As in Spring, an empty number, switch or choice is one that was not set.
	if !ok || strings.TrimSpace(v.text) == "" && (option.Type != sdk.TypeText || len(option.Choices) > 0) {
		return
	}
	option.Secret = option.Secret || v.shown() != v.text
	text, err := option.Normalize(v.text)
	if err != nil {
		p.report.fail(m.entry, "%v", err)
		return
	}
	p.values[option.Name] = text
	p.note(&option, m.entry)
}

func (p *picker) pickUnsupported(option *sdk.Option, matches []match) {
	for _, m := range matches {
		v, ok := p.resolve(*option, m.entry)
		text := strings.TrimSpace(v.text)
		switch {
		case !ok || text == "" || len(m.rest) == 0 && isDefault(option, text):
		case option.Type == sdk.TypeIgnored:
			p.report.warn(m.entry, "has no effect: %s", option.Doc)
		default:
			p.report.fail(m.entry, "not supported: %s", option.Doc)
		}
	}
}

func isDefault(option *sdk.Option, text string) bool {
	if asBool, err := (sdk.Option{Type: sdk.TypeBool}).Normalize(text); err == nil && asBool == option.Default {
		return true
	}
	return strings.EqualFold(text, option.Default)
}

func (p *picker) pickList(option *sdk.Option, matches []match) {
	items, single := p.items(option, matches)
	if single {
		items = splitList(items[0], ",")
	}
	items = slices.DeleteFunc(items, func(item string) bool { return item == "" })
	maps.DeleteFunc(p.values, func(key, _ string) bool { return key == option.Name || strings.HasPrefix(key, option.Name+"[") })
	for i, item := range items {
		p.values[option.Name+"["+strconv.Itoa(i)+"]"] = item
	}
	if len(items) == 0 {
		p.values[option.Name] = "" // an empty list, which overrides the default
	}
	p.note(option, matches[len(matches)-1].entry)
}

// pickMap merges maps key by key. A list within a map becomes one value with commas.
func (p *picker) pickMap(option *sdk.Option, matches []match) {
	var keys []string
	byKey := map[string][]match{}
	for _, m := range matches {
		if len(m.rest) == 0 {
			if strings.TrimSpace(m.text) != "" {
				p.report.fail(m.entry, "want keys with values below it, not one value")
			}
			continue
		}
		name := m.rest
		if list, isItem := name.list(); isItem && len(list) > 0 {
			name = list
		}
		key := name.join(".")
		if byKey[key] == nil {
			keys = append(keys, key)
		}
		byKey[key] = append(byKey[key], m.at(m.rest[len(name):]))
		p.note(option, m.entry)
	}
	for _, key := range keys {
		items, _ := p.items(option, byKey[key])
		p.values[option.Name+"["+key+"]"] = strings.Join(items, ",")
	}
}

// unknown reports the keys that the table lacks.
func (p *picker) unknown(matches []match) {
	for _, m := range matches {
		p.table.unknown(m, p.report)
	}
}

// decode fills a struct of the type that the table was made from.
func (p *picker) decode(into any) {
	if err := p.values.Decode(into); err != nil {
		p.report.note(true, err.Error())
	}
}

// require reports a fault at the entry that set an option, unless ok or the option was not set.
func (p *picker) require(ok bool, name, format string, args ...any) {
	if source := p.sources[name]; !ok && source != nil {
		p.report.fail(source, format, args...)
	}
}

// atLeast checks the options with the given names that are set. Durations count milliseconds.
func (p *picker) atLeast(minimum float64, names ...string) {
	for _, name := range names {
		number, _ := strconv.ParseFloat(strings.TrimSuffix(p.values[name], "ms"), 64)
		p.require(number >= minimum, name, "want at least %v", minimum)
	}
}

// items returns the list that the last layer among matches sets: its items in
// order or, if it is written as one value, that value.
func (p *picker) items(option *sdk.Option, matches []match) (items []string, single bool) {
	last := matches[len(matches)-1]
	if len(last.rest) == 0 {
		v, _ := p.resolve(*option, last.entry)
		return []string{v.text}, true
	}
	byIndex := map[int]*entry{}
	for _, m := range matches {
		if m.layer == last.layer && len(m.rest) > 0 {
			index, _ := m.rest[0].index()
			byIndex[index] = m.entry
		}
	}
	for index := range len(byIndex) {
		if byIndex[index] == nil {
			p.report.fail(last.entry, "the list lacks item [%d]; one source must give a whole list, from [0] on", index)
			break
		}
		v, _ := p.resolve(*option, byIndex[index])
		items = append(items, v.text)
	}
	return items, false
}
