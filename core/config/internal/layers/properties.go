package layers

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/charmap"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// parseProperties hands the library one logical line at a time, since it keeps
// neither line numbers nor Spring's document separators.
func parseProperties(name, text string, b *budget) ([]property.Document, error) {
	documents := []property.Document{nil}
	lines := strings.Split(text, "\n")
	for next := 0; next < len(lines); {
		first, origin := next, name+":"+strconv.Itoa(next+1)
		line := strings.TrimSpace(lines[first])
		next++
		if (line == "#---" || line == "!---") && strings.HasPrefix(lines[first], line) {
			documents = append(documents, nil)
		}
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		for next < len(lines) && endsInEscape(lines[next-1]) {
			next++
		}
		e, err := parseProperty(strings.Join(lines[first:next], "\n"), origin)
		if err == nil {
			err = b.spend(len(e.Key) + len(e.Text))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		documents[len(documents)-1] = append(documents[len(documents)-1], e)
	}
	return documents, nil
}

func endsInEscape(line string) bool {
	return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
}

func parseProperty(line, origin string) (*property.Entry, error) {
	line = strings.TrimLeft(line, " \t\f\u00a0")
	parsed, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes([]byte(line + "\n"))
	if err != nil || parsed.Len() != 1 {
		return nil, fmt.Errorf(`want key=value, with any backslash doubled unless it starts an escape such as \u00e9`)
	}
	key := parsed.Keys()[0]
	if len(key) > maxKeyBytes {
		return nil, fmt.Errorf("a key is longer than %d bytes", maxKeyBytes)
	}
	text, _ := parsed.Get(key)
	e := property.NewEntry(key, text, origin)
	// Blanks at the end of a line cannot be seen, and would name another queue.
	if trimmed := strings.TrimRight(line, " \t"); trimmed != line && !endsInEscape(trimmed) && !e.IsSecret() {
		e.Text = strings.TrimRight(text, " \t")
	}
	if e.Text != text {
		e.InSpring, e.Remedy = text, "remove the blanks at the end of the line"
	}
	const escape = `Spring reads .properties as ISO-8859-1, so write what is not ASCII as escapes such as \u00e9`
	if strings.ContainsRune(line, utf8.RuneError) {
		e.Flaw = "the text is not UTF-8; " + escape
	} else if len(line) > utf8.RuneCountInString(line) {
		e.InSpring, _ = charmap.ISO8859_1.NewDecoder().String(text)
		e.Remedy = escape
	}
	return e, nil
}
