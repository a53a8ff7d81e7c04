package layers

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hashicorp/go-uuid"

	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/internal/redact"
)

// A Value is an entry's text with its placeholders filled in.
type Value struct {
	Text string
	// Secret is set if the key, or any key that the text came from, is named like a secret.
	Secret bool
	// Disputed lists the entries behind the text that Spring reads otherwise.
	Disputed []*property.Entry
	Err      error
}

// Dispute returns an error if Spring reads another value from the same files, as same judges it.
func (v Value) Dispute(of *property.Entry, same func(ours, springs string) bool) error {
	if of.Strict || v.Secret {
		return nil
	}
	for _, e := range v.Disputed {
		if same(v.Text, strings.Replace(v.Text, e.Text, e.InSpring, 1)) {
			continue
		}
		message := fmt.Sprintf("Spring reads %q as %q; %s", redact.Text(e.Text), redact.Text(e.InSpring), e.Remedy)
		if e.Origin != of.Origin {
			message = e.Describe("%s", message)
		}
		return errors.New(message)
	}
	return nil
}

// SameTrimmed is the judge for [Value.Dispute] where blanks do not count.
func SameTrimmed(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) }

// Shown returns the text as it may be printed.
func (v Value) Shown() string {
	if v.Secret && v.Text != "" {
		return redact.Mask
	}
	return redact.Text(v.Text)
}

// A Resolver fills in placeholders. It does so once for each entry, so that
// ${random.uuid} keeps its value and repeated references cost nothing.
type Resolver struct {
	// store is called only for a placeholder, since merging is costly.
	store func() *Store

	mu       sync.Mutex
	values   map[*property.Entry]Value
	produced int
}

func newResolver(s func() *Store) *Resolver {
	return &Resolver{store: s, values: map[*property.Entry]Value{}}
}

// Resolve returns an entry's value. It is safe for concurrent use.
func (r *Resolver) Resolve(e *property.Entry) Value {
	if e.KeyFlaw != "" {
		return Value{Err: errors.New(e.KeyFlaw)}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entry(e, 0)
}

func (r *Resolver) entry(e *property.Entry, depth int) Value {
	if e.Final {
		return Value{Text: e.Text, Secret: e.Secret, Disputed: e.Disputed}
	}
	if v, ok := r.values[e]; ok {
		return v
	}
	r.values[e] = Value{Err: fmt.Errorf("placeholders form a cycle through %s", e.Key)}
	v := Value{Secret: e.IsSecret()}
	if e.InSpring != "" {
		v.Disputed = []*property.Entry{e}
	}
	v.Err = checkText(e, v.Secret)
	if v.Err == nil {
		v.Text, v.Err = r.expand(e, e.Text, depth, &v)
		if v.Err != nil && e.IsSecret() && !strings.HasPrefix(e.Text, "${") {
			// What looks like the name of a placeholder may be part of a password.
			v.Err = fmt.Errorf(`a placeholder within the secret %s cannot be filled in; if its ${ is text, write \${`, e.Key)
		}
	} else if depth > 0 {
		v.Err = errors.New(e.Describe("%v", v.Err))
	}
	r.values[e] = v
	return v
}

var (
	mavenToken       = regexp.MustCompile(`^@[A-Za-z][\w.-]*@$|@(project|pom)\.[\w.-]+@`)
	dottedMavenToken = regexp.MustCompile(`^@[a-z]+(\.[a-zA-Z-]+)+@$`)
)

// checkText finds text in a file that cannot be what the user meant.
func checkText(e *property.Entry, secret bool) error {
	if e.Flaw != "" {
		return errors.New(e.Flaw)
	}
	if e.Dir == "" {
		return nil
	}
	if strings.ContainsRune(e.Text, utf8.RuneError) || strings.ContainsRune(e.Key, utf8.RuneError) {
		return errors.New("the text is not UTF-8; save the file as UTF-8")
	}
	pattern := mavenToken
	if secret {
		pattern = dottedMavenToken // a password may well start and end with @
	}
	if token := pattern.FindString(e.Text); token != "" {
		return fmt.Errorf("%s is a token that only a Maven build fills in; write the value or a ${placeholder}", token)
	}
	return nil
}

func (r *Resolver) expand(of *property.Entry, text string, depth int, into *Value) (string, error) {
	if depth > maxDepth {
		return "", fmt.Errorf("placeholders are nested more than %d deep", maxDepth)
	}
	if !strings.Contains(text, "${") {
		return text, nil
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "${")
		if unescaped, escaped := strings.CutSuffix(before, `\`); found && escaped {
			out.WriteString(unescaped + "${")
			text = after
			continue
		}
		end := indexOutsideBraces(after, '}')
		if end < 0 {
			return out.String() + text, nil
		}
		filling, err := r.fill(of, after[:end], depth+1, into)
		if err != nil {
			return "", err
		}
		out.WriteString(before)
		out.WriteString(filling)
		r.produced += len(filling)
		if out.Len() > maxValueBytes || r.produced > maxExpansion {
			return "", fmt.Errorf("placeholders expand to more than %d MiB in one value or %d MiB in all", maxValueBytes>>20, maxExpansion>>20)
		}
		text = after[end+1:]
	}
}

// fill returns the value of what stands between ${ and }.
func (r *Resolver) fill(of *property.Entry, inside string, depth int, into *Value) (string, error) {
	written, fallback, hasFallback := inside, "", false
	if colon := indexOutsideBraces(inside, ':'); colon >= 0 {
		written, fallback, hasFallback = inside[:colon], inside[colon+1:], true
	}
	name, err := r.expand(of, written, depth, into)
	if err != nil {
		return "", err
	}
	if len(name) > maxKeyBytes {
		return "", fmt.Errorf("a placeholder's name is longer than %d bytes", maxKeyBytes)
	}
	into.Secret = into.Secret || redact.IsSecretName(name)
	e, relaxed := r.store().Lookup(name), r.store().lookupRelaxed(name)
	switch {
	case relaxed == nil || relaxed == of || e != nil && e.Text == relaxed.Text:
	case of.Strict:
		e = relaxed
	default:
		return "", fmt.Errorf("Spring does not take ${%s} for %s (%s), since it relaxes only names in kebab-case; spell the two alike, or rename one", //nolint:staticcheck // a name
			name, relaxed.Key, relaxed.Origin)
	}
	if e != nil && e.KeyFlaw != "" && !of.Strict {
		return "", errors.New(e.Describe("%s", e.KeyFlaw))
	}
	if e != nil {
		v := r.entry(e, depth)
		into.Secret = into.Secret || v.Secret
		if len(into.Disputed) < maxDepth {
			into.Disputed = append(into.Disputed, v.Disputed...)
		}
		return v.Text, v.Err
	}
	if text, ok := randomValue(name); ok {
		return text, nil
	}
	if hasFallback {
		return r.expand(of, fallback, depth, into)
	}
	return "", fmt.Errorf("nothing sets ${%s}; set it in a file or the environment, or give a default as in ${%[1]s:value}", written)
}

func indexOutsideBraces(text string, want byte) int {
	open := 0
	for i := range len(text) {
		switch {
		case text[i] == want && open == 0:
			return i
		case text[i] == '{':
			open++
		case text[i] == '}':
			open--
		}
	}
	return -1
}

var randomNumber = regexp.MustCompile(`^random\.(int|long)(?:[(\[](?:(\d{1,18}), ?)?(\d{1,18})[)\]])?$`)

// randomValue provides Spring Boot's random.* properties.
func randomValue(name string) (string, bool) {
	if name == "random.uuid" || name == "random.value" {
		id, err := uuid.GenerateUUID()
		if name == "random.value" {
			id = strings.ReplaceAll(id, "-", "")
		}
		return id, err == nil
	}
	parts := randomNumber.FindStringSubmatch(name)
	if parts == nil {
		return "", false
	}
	low, _ := strconv.ParseInt(parts[2], 10, 64)
	high, err := strconv.ParseInt(parts[3], 10, 64)
	if err != nil {
		high = map[string]int64{"int": math.MaxInt32, "long": math.MaxInt64}[parts[1]]
	}
	if high <= low {
		return "", false
	}
	return strconv.FormatInt(low+rand.Int64N(high-low), 10), true //nolint:gosec // names, not secrets
}
