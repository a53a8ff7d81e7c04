package normal

import (
	"fmt"
	"strings"
)

// List returns the items under name[0], name[1] and so on, or else those of a text.
func List(values map[string]string, name, commaSeparated string) []string {
	var items []string
	for {
		item, ok := values[fmt.Sprintf("%s[%d]", name, len(items))]
		if !ok {
			break
		}
		items = append(items, item)
	}
	if items == nil {
		return Split(commaSeparated)
	}
	return items
}

// Entries returns those under name[key].
func Entries(values map[string]string, name string) map[string]string {
	entries := map[string]string{}
	for key, value := range values {
		if entry, ok := strings.CutPrefix(key, name+"["); ok {
			entries[strings.TrimSuffix(entry, "]")] = value
		}
	}
	return entries
}

// Split returns the items between commas that are not blank.
func Split(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
