// Package pick turns merged entries into the values of declared options, and
// reports the keys that match none.
package pick

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/layers"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

// A Picker turns the entries of one section into the values of its options.
type Picker struct {
	Table    *Table
	resolver *layers.Resolver
	Report   *property.Report

	Values sdk.Options
	// Sources holds the entry behind each option that has a value, and levels the call of add that brought it.
	Sources map[string]*property.Entry
	Levels  map[string]int
	level   int
}

// New returns a picker that has picked nothing.
func New(t *Table, placeholders *layers.Resolver, r *property.Report) *Picker {
	return &Picker{
		Table: t, resolver: placeholders, Report: r,
		Values: sdk.Options{}, Sources: map[string]*property.Entry{}, Levels: map[string]int{},
	}
}

// Add picks from matches, which override those of earlier calls, and returns the ones that no option takes.
func (p *Picker) Add(matches []property.Match) (unknown []property.Match) {
	p.level++
	var options []*sdk.Option
	found := map[*sdk.Option][]property.Match{}
	for _, m := range matches {
		option, below := p.Table.find(m)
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

// Resolve fills in placeholders, and reports a value that Spring reads otherwise.
func (p *Picker) Resolve(option sdk.Option, e *property.Entry) (layers.Value, bool) {
	v := p.resolver.Resolve(e)
	err := v.Err
	if err == nil && !option.Secret {
		err = v.Dispute(e, func(ours, springs string) bool { return isSame(option, ours, springs) })
	}
	if err != nil {
		p.Report.Fail(e, "%v", err)
	}
	return v, err == nil
}

// trimmedBySpring matches the options that Spring parses, so that blanks around them do not count.
var trimmedBySpring = regexp.MustCompile(`(expression|definition|content-type|cron)$`)

// isSame reports whether our reading of a text and Spring's give an option the same value.
func isSame(option sdk.Option, ours, springs string) bool {
	switch {
	case option.Type == sdk.TypeMap: // which holds a client's settings, where yes and true are one switch
		return layers.SameTrimmed(ours, springs) || springs == "true" || springs == "false"
	case option.Type == sdk.TypeList || trimmedBySpring.MatchString(option.Name):
		return layers.SameTrimmed(ours, springs)
	}
	ours, _ = option.Normalize(ours)
	springs, err := option.Normalize(springs)
	return err != nil || ours == springs || takesKeys(&option)
}

func (p *Picker) note(option *sdk.Option, e *property.Entry) {
	p.Sources[option.Name], p.Levels[option.Name] = e, p.level
}

func (p *Picker) pickOne(option sdk.Option, m property.Match) {
	if len(m.Rest) > 0 {
		p.Report.Fail(m.Entry, "want one value, not a list; write several as a,b, and put a value that starts with [ in quotes")
		return
	}
	v, ok := p.Resolve(option, m.Entry)
	// As in Spring, an empty number, switch or choice is one that was not set.
	if !ok || strings.TrimSpace(v.Text) == "" && (option.Type != sdk.TypeText || len(option.Choices) > 0) {
		return
	}
	option.Secret = option.Secret || v.Shown() != v.Text
	text, err := option.Normalize(v.Text)
	if err != nil {
		p.Report.Fail(m.Entry, "%v", err)
		return
	}
	p.Values[option.Name] = text
	p.note(&option, m.Entry)
}

func (p *Picker) pickUnsupported(option *sdk.Option, matches []property.Match) {
	for _, m := range matches {
		v, ok := p.Resolve(*option, m.Entry)
		text := strings.TrimSpace(v.Text)
		switch {
		case !ok || text == "" || len(m.Rest) == 0 && isDefault(option, text):
		case option.Type == sdk.TypeIgnored:
			p.Report.Warn(m.Entry, "has no effect: %s", option.Doc)
		default:
			p.Report.Fail(m.Entry, "not supported: %s", option.Doc)
		}
	}
}

func isDefault(option *sdk.Option, text string) bool {
	if asBool, err := (sdk.Option{Type: sdk.TypeBool}).Normalize(text); err == nil && asBool == option.Default {
		return true
	}
	return strings.EqualFold(text, option.Default)
}

func (p *Picker) pickList(option *sdk.Option, matches []property.Match) {
	items, single := p.items(option, matches)
	if single {
		items = property.SplitList(items[0], ",")
	}
	items = slices.DeleteFunc(items, func(item string) bool { return item == "" })
	maps.DeleteFunc(p.Values, func(key, _ string) bool { return key == option.Name || strings.HasPrefix(key, option.Name+"[") })
	for i, item := range items {
		p.Values[option.Name+"["+strconv.Itoa(i)+"]"] = item
	}
	if len(items) == 0 {
		p.Values[option.Name] = "" // an empty list, which overrides the default
	}
	p.note(option, matches[len(matches)-1].Entry)
}

// pickMap merges maps key by key. A list within a map becomes one value with commas.
func (p *Picker) pickMap(option *sdk.Option, matches []property.Match) {
	var keys []string
	byKey := map[string][]property.Match{}
	for _, m := range matches {
		if len(m.Rest) == 0 {
			if strings.TrimSpace(m.Text) != "" {
				p.Report.Fail(m.Entry, "want keys with values below it, not one value")
			}
			continue
		}
		name := m.Rest
		if list, isItem := name.List(); isItem && len(list) > 0 {
			name = list
		}
		key := name.Join(".")
		if byKey[key] == nil {
			keys = append(keys, key)
		}
		byKey[key] = append(byKey[key], m.At(m.Rest[len(name):]))
		p.note(option, m.Entry)
	}
	for _, key := range keys {
		items, _ := p.items(option, byKey[key])
		p.Values[option.Name+"["+key+"]"] = strings.Join(items, ",")
	}
}

// Unknown reports the keys that the table lacks.
func (p *Picker) Unknown(matches []property.Match) {
	for _, m := range matches {
		p.Table.Unknown(m, p.Report)
	}
}

// Decode fills a struct of the type that the table was made from.
func (p *Picker) Decode(into any) {
	if err := p.Values.Decode(into); err != nil {
		p.Report.Note(true, err.Error())
	}
}

// Require reports a fault at the entry that set an option, unless ok or the option was not set.
func (p *Picker) Require(ok bool, name, format string, args ...any) {
	if source := p.Sources[name]; !ok && source != nil {
		p.Report.Fail(source, format, args...)
	}
}

// AtLeast checks the options with the given names that are set. Durations count milliseconds.
func (p *Picker) AtLeast(minimum float64, names ...string) {
	for _, name := range names {
		number, _ := strconv.ParseFloat(strings.TrimSuffix(p.Values[name], "ms"), 64)
		p.Require(number >= minimum, name, "want at least %v", minimum)
	}
}

// items returns the list that the last layer among matches sets: its items in
// order or, if it is written as one value, that value.
func (p *Picker) items(option *sdk.Option, matches []property.Match) (items []string, single bool) {
	last := matches[len(matches)-1]
	if len(last.Rest) == 0 {
		v, _ := p.Resolve(*option, last.Entry)
		return []string{v.Text}, true
	}
	byIndex := map[int]*property.Entry{}
	for _, m := range matches {
		if m.Layer == last.Layer && len(m.Rest) > 0 {
			index, _ := m.Rest[0].Index()
			byIndex[index] = m.Entry
		}
	}
	for index := range len(byIndex) {
		if byIndex[index] == nil {
			p.Report.Fail(last.Entry, "the list lacks item [%d]; one source must give a whole list, from [0] on", index)
			break
		}
		v, _ := p.Resolve(*option, byIndex[index])
		items = append(items, v.Text)
	}
	return items, false
}
