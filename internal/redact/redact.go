// Package redact recognizes secrets, so that they stay out of output.
package redact

import (
	"regexp"
	"strings"

	"github.com/streamhost/streamhost/internal/suggest"
)

// Mask stands in for a secret.
const Mask = "******"

var (
	// secretName matches a telling word in the last level of a name, a shorter
	// word at its end, or a level that holds nothing but secrets.
	secretName = regexp.MustCompile(`(?i)(password|passwd|passphrase|secret|credential)[^.]*$|(^|\.)(secrets?|credentials)\.|` +
		`(pass|pwd|token|authorization|user[._-]?info|(api|access|account|secret|private|client|keystore|ssl|tls|signing|license)[._-]?key)` +
		`[._\[-]?(value|pem|\d*)[\]_]?$`)
	// addressName matches names such as PASSWORD_RESET_TOPIC.
	addressName = regexp.MustCompile(`(?i)(destination|group|topic|queue|exchange)$`)
	lastWord    = regexp.MustCompile(`[A-Za-z]+$`)

	urlToken     = regexp.MustCompile(`(://)[^:@/\s]+@`)
	assignSecret = regexp.MustCompile(`(?i)((?:password|passwd|pwd|secret|token)\w*["']?\s*[=:]\s*|key\w*\s*=\s*)` +
		`("(?:\\.|[^"\\])*"|'[^']*'|[^\s;&=][^\s;&]*)`)
)

// IsSecretName reports whether a key or variable is named like a secret.
func IsSecretName(name string) bool {
	if addressName.MatchString(name) {
		return false
	}
	_, misspelt := suggest.Nearest(lastWord.FindString(name), []string{"password"})
	return misspelt || secretName.MatchString(name)
}

// Text hides the secrets within a value: credentials in addresses, assignments
// such as password="x" in JAAS and connection strings, and private keys.
func Text(text string) string {
	if strings.Contains(text, "PRIVATE KEY-----") {
		return Mask
	}
	text = assignSecret.ReplaceAllString(text, "${1}"+Mask)
	text = urlToken.ReplaceAllString(text, "${1}"+Mask+"@")
	at := strings.LastIndexByte(text, '@')
	if at < 0 {
		return text
	}
	start := 0
	if scheme := strings.Index(text[:at], "://"); scheme >= 0 && !strings.Contains(text[:scheme], "@") {
		start = scheme + len("://")
	}
	colon := strings.IndexByte(text[start:at], ':')
	if colon < 0 {
		return text
	}
	// A password may hold any character, and Spring does not ask for it to be
	// escaped, so everything up to the last @ is taken to be part of it.
	return text[:start+colon+1] + Mask + text[at:]
}
