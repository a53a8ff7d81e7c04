// Package names fits destinations and groups to the names that a broker allows.
package names

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// Rule says which names a broker allows, besides those of ASCII letters and digits.
type Rule struct {
	// Punctuation is allowed too. Leave out what the binder puts between names.
	Punctuation string
	// Mark starts an escape. It is punctuation that the broker allows.
	Mark byte
	// IgnoresCase escapes capital letters.
	IgnoresCase bool
	// MaxBytes is the longest name, if there is a limit. It is at least 34.
	MaxBytes int
}

// Escape gives each name its own among those that the rule allows. Any other
// byte becomes the mark and two hexadecimal digits. A name that is then too long
// is cut, and ends with two marks and a hash. The result is the same in every release.
func (r Rule) Escape(name string) string {
	var escaped []byte
	for _, c := range []byte(name) {
		if r.allows(c) {
			escaped = append(escaped, c)
		} else {
			escaped = fmt.Appendf(append(escaped, r.Mark), "%02X", c)
		}
	}
	if r.MaxBytes == 0 || len(escaped) <= r.MaxBytes {
		return string(escaped)
	}
	sum := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("%[1]c%[1]c%x", r.Mark, sum[:16])
	return string(escaped[:r.MaxBytes-len(suffix)]) + suffix
}

func (r Rule) allows(c byte) bool {
	if 'A' <= c && c <= 'Z' {
		return !r.IgnoresCase
	}
	return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c != r.Mark && strings.IndexByte(r.Punctuation, c) >= 0
}

// UnknownGroup is the error for a group that has no position in a destination, which is most often misspelled.
func UnknownGroup(group, destination string) error {
	return fmt.Errorf("%w: the group %q has never read %q; check its name", sdk.ErrInvalid, group, destination)
}
