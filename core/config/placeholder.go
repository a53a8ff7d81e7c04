package config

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

	"github.com/streamhost/streamhost/internal/redact"
)

// A value is an entry's text with its placeholders filled in.
type value struct {
	text string
	// secret is set if the key, or any key that the text came from, is named like a secret.
	secret bool
	// disputed lists the entries behind the text that Spring reads otherwise.
	disputed []*entry
	err      error
}

// dispute returns an error if Spring reads another value from the same files, as same judges it.
func (v value) dispute(of *entry, same func(ours, springs string) bool) error {
	if of.strict || v.secret {
		return nil
	}
	for _, e := range v.disputed {
		if same(v.text, strings.Replace(v.text, e.text, e.inSpring, 1)) {
			continue
		}
		message := fmt.Sprintf("Spring reads %q as %q; %s", redact.Text(e.text), redact.Text(e.inSpring), e.remedy)
		if e.origin != of.origin {
			message = e.describe("%s", message)
		}
		return errors.New(message)
	}
	return nil
}

func sameTrimmed(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) }

// shown returns the text as it may be printed.
func (v value) shown() string {
	if v.secret && v.text != "" {
		return redact.Mask
	}
	return redact.Text(v.text)
}

// A resolver fills in placeholders. It does so once for each entry, so that
// ${random.uuid} keeps its value and repeated references cost nothing.
type resolver struct {
	// store is called only for a placeholder, since merging is costly.
	store func() *store

	mu       sync.Mutex
	values   map[*entry]value
	produced int
}

func newResolver(s func() *store) *resolver {
	return &resolver{store: s, values: map[*entry]value{}}
}

func (r *resolver) resolve(e *entry) value {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entry(e, 0)
}

func (r *resolver) entry(e *entry, depth int) value {
	if e.final {
		return value{text: e.text, secret: e.secret, disputed: e.disputed}
	}
	if v, ok := r.values[e]; ok {
		return v
	}
	r.values[e] = value{err: fmt.Errorf("placeholders form a cycle through %s", e.key)}
	v := value{secret: e.isSecret()}
	if e.inSpring != "" {
		v.disputed = []*entry{e}
	}
	v.err = checkText(e, v.secret)
	if v.err == nil {
		v.text, v.err = r.expand(e, e.text, depth, &v)
		if v.err != nil && e.isSecret() && !strings.HasPrefix(e.text, "${") {
			// What looks like the name of a placeholder may be part of a password.
			v.err = fmt.Errorf(`a placeholder within the secret %s cannot be filled in; if its ${ is text, write \${`, e.key)
		}
	} else if depth > 0 {
		v.err = errors.New(e.describe("%v", v.err))
	}
	r.values[e] = v
	return v
}

var (
	mavenToken       = regexp.MustCompile(`^@[A-Za-z][\w.-]*@$|@(project|pom)\.[\w.-]+@`)
	dottedMavenToken = regexp.MustCompile(`^@[a-z]+(\.[a-zA-Z-]+)+@$`)
)

// checkText finds text in a file that cannot be what the user meant.
func checkText(e *entry, secret bool) error {
	if e.flaw != "" {
		return errors.New(e.flaw)
	}
	if e.dir == "" {
		return nil
	}
	if strings.ContainsRune(e.text, utf8.RuneError) || strings.ContainsRune(e.key, utf8.RuneError) {
		return errors.New("the text is not UTF-8; save the file as UTF-8")
	}
	pattern := mavenToken
	if secret {
		pattern = dottedMavenToken // a password may well start and end with @
	}
	if token := pattern.FindString(e.text); token != "" {
		return fmt.Errorf("%s is a token that only a Maven build fills in; write the value or a ${placeholder}", token)
	}
	return nil
}

func (r *resolver) expand(of *entry, text string, depth int, into *value) (string, error) {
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
func (r *resolver) fill(of *entry, inside string, depth int, into *value) (string, error) {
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
	into.secret = into.secret || redact.IsSecretName(name)
	e, relaxed := r.store().lookup(name), r.store().lookupRelaxed(name)
	switch {
	case relaxed == nil || relaxed == of || e != nil && e.text == relaxed.text:
	case of.strict:
		e = relaxed
	default:
		return "", fmt.Errorf("Spring does not take ${%s} for %s (%s), since it relaxes only names in kebab-case; spell the two alike, or rename one", //nolint:staticcheck // a name
			name, relaxed.key, relaxed.origin)
	}
	if e != nil {
		v := r.entry(e, depth)
		into.secret = into.secret || v.secret
		if len(into.disputed) < maxDepth {
			into.disputed = append(into.disputed, v.disputed...)
		}
		return v.text, v.err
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
