// Package suggest finds the word that a user probably meant.
package suggest

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

var separators = strings.NewReplacer("-", "", "_", "")

// Nearest returns the first of the candidates that are closest to word, and
// false if none is close enough to be a likely slip. Case, dashes and
// underscores do not count.
func Nearest(word string, candidates []string) (string, bool) {
	word = separators.Replace(strings.ToLower(word))
	allowed := 1
	switch {
	case len(word) > 12:
		allowed = 3
	case len(word) > 3:
		allowed = 2 // two swapped letters count twice
	}
	nearest, found := "", false
	for _, candidate := range candidates {
		plain := separators.Replace(strings.ToLower(candidate))
		if max(len(plain)-len(word), len(word)-len(plain)) > allowed {
			continue
		}
		if distance := levenshtein.ComputeDistance(word, plain); distance <= allowed {
			nearest, found, allowed = candidate, true, distance-1
		}
	}
	return nearest, found
}
