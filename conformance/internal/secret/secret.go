// Package secret finds the secrets in a binder's options, to keep them out of
// reports and to look for them in the binder's errors and log.
package secret

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/streamhost/streamhost/internal/redact"
	"github.com/streamhost/streamhost/sdk"
)

// Masked returns the options without their secrets.
func Masked(options sdk.Options, declared []sdk.Option) sdk.Options {
	masked := sdk.Options{}
	for key, value := range options {
		masked[key] = redact.Text(value)
		if declaration(key, declared).Secret || named(key) {
			masked[key] = redact.Mask
		}
	}
	return masked
}

// Marks lists texts whose presence shows that a secret of the options has
// leaked. A secret that could be a plain word counts only inside an address.
func Marks(options sdk.Options, declared []sdk.Option) (marks []string) {
	for key, value := range options {
		_, hidden, _ := split(key, value, declared)
		switch {
		case hidden == "":
		case len(hidden) >= 16, len(hidden) >= 6 && letter.MatchString(hidden) && notLetter.MatchString(hidden):
			marks = append(marks, hidden)
		default:
			marks = append(marks, ":"+hidden+"@")
		}
	}
	return marks
}

// WithEncodings adds to the marks the forms that they take in an address, a login
// header or a dump. The form of a short one could turn up by chance.
func WithEncodings(marks ...string) []string {
	all := slices.Clone(marks)
	for _, mark := range marks {
		if len(mark) < 10 {
			continue
		}
		all = append(all, url.QueryEscape(mark), hex.EncodeToString([]byte(mark)), strings.Trim(fmt.Sprintf("%d", []byte(mark)), "[]"))
		// Base64 writes three bytes at a time, wherever in a longer text the mark starts.
		for skipped := range 3 {
			whole := mark[skipped:]
			all = append(all, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))
		}
	}
	return all
}

var letter, notLetter = regexp.MustCompile(`\pL`), regexp.MustCompile(`\PL`)

// Replaced returns a copy of the options for each secret, with the text in its
// place. Addresses keep their hosts.
func Replaced(options sdk.Options, declared []sdk.Option, text string) map[string]sdk.Options {
	copies := map[string]sdk.Options{}
	replace := func(key, value string) {
		copies[key] = sdk.Options{}
		maps.Copy(copies[key], options)
		copies[key][key] = value
	}
	for _, option := range declared {
		if option.Secret && isText(option) && named(option.Name) {
			replace(option.Name, text)
		}
	}
	for key, value := range options {
		if before, hidden, after := split(key, value, declared); hidden != "" {
			replace(key, before+text+after)
		}
	}
	return copies
}

// split parts a value around its secret, which is empty if there is none.
func split(key, value string, declared []sdk.Option) (before, hidden, after string) {
	if before, after, found := strings.Cut(redact.Text(value), redact.Mask); found {
		hidden = strings.TrimSuffix(strings.TrimPrefix(value, before), after)
		if len(hidden) > 2 && hidden[0] == '"' {
			return before + `"`, hidden[1 : len(hidden)-1], `"` + after
		}
		return before, hidden, after
	}
	// An address is often declared secret only since it could hold a password.
	if option := declaration(key, declared); named(key) || option.Secret && isText(option) && !strings.ContainsAny(value, ":.") && value != "localhost" {
		return "", value, ""
	}
	return value, "", ""
}

func isText(option sdk.Option) bool { return option.Type == sdk.TypeText || option.Type == "" }

// named reports whether an option, or an entry of a map, is named like a secret.
func named(key string) bool {
	return redact.IsSecretName(strings.NewReplacer("[", ".", "]", "").Replace(key))
}

func declaration(key string, declared []sdk.Option) sdk.Option {
	name, _, _ := strings.Cut(key, "[")
	if i := slices.IndexFunc(declared, func(o sdk.Option) bool { return o.Name == name }); i >= 0 {
		return declared[i]
	}
	return sdk.Option{}
}

// Scrub hides the marks in a text.
func Scrub(text string, marks []string) string {
	for _, mark := range marks {
		text = strings.ReplaceAll(text, mark, redact.Mask)
	}
	return text
}

// Detector looks for marks in what is written to it. Any goroutine may use it.
type Detector struct {
	Marks []string
	leak  atomic.Pointer[string]
}

// Write takes a whole line of a log, or an error's text.
func (d *Detector) Write(text []byte) (int, error) {
	if scrubbed := Scrub(string(text), d.Marks); scrubbed != string(text) {
		d.leak.CompareAndSwap(nil, &scrubbed)
	}
	return len(text), nil
}

// Leak returns the first text that held a secret, without the secret.
func (d *Detector) Leak() string {
	if leak := d.leak.Load(); leak != nil {
		return strings.TrimSpace(*leak)
	}
	return ""
}
