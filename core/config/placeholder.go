package config

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	mathrand "math/rand/v2"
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
	err    error
}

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
	lookup func(name string) *entry

	mu       sync.Mutex
	values   map[*entry]value
	produced int
}

func newResolver(lookup func(string) *entry) *resolver {
	return &resolver{lookup: lookup, values: map[*entry]value{}}
}

func (r *resolver) resolve(e *entry) value {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entry(e, 0)
}

func (r *resolver) entry(e *entry, depth int) value {
	if e.final {
		return value{text: e.text, secret: e.secret}
	}
	if v, ok := r.values[e]; ok {
		return v
	}
	r.values[e] = value{err: fmt.Errorf("placeholders form a cycle through %s", e.key)}
	v := value{secret: e.isSecret()}
	if v.err = e.check(v.secret); v.err == nil {
		v.text, v.err = r.expand(e.text, depth, &v.secret)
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

// check finds text in a file that cannot be what the user meant.
func (e *entry) check(secret bool) error {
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

func (r *resolver) expand(text string, depth int, secret *bool) (string, error) {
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
		filling, err := r.fill(after[:end], depth+1, secret)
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
func (r *resolver) fill(inside string, depth int, secret *bool) (string, error) {
	written, fallback, hasFallback := inside, "", false
	if colon := indexOutsideBraces(inside, ':'); colon >= 0 {
		written, fallback, hasFallback = inside[:colon], inside[colon+1:], true
	}
	name, err := r.expand(written, depth, secret)
	if err != nil {
		return "", err
	}
	if len(name) > maxKeyBytes {
		return "", fmt.Errorf("a placeholder's name is longer than %d bytes", maxKeyBytes)
	}
	*secret = *secret || redact.IsSecretName(name)
	if e := r.lookup(name); e != nil {
		v := r.entry(e, depth)
		*secret = *secret || v.secret
		return v.text, v.err
	}
	if text, ok := randomValue(name); ok {
		return text, nil
	}
	if hasFallback {
		return r.expand(fallback, depth, secret)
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
	switch name {
	case "random.uuid":
		id, err := uuid.GenerateUUID()
		return id, err == nil
	case "random.value":
		bytes := make([]byte, 16)
		_, _ = rand.Read(bytes) // never fails
		return hex.EncodeToString(bytes), true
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
	return strconv.FormatInt(low+mathrand.Int64N(high-low), 10), true //nolint:gosec // names, not secrets
}
