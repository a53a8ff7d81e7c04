package layers

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/internal/spel"
)

// Spring reads YAML 1.1, in which these plain scalars are not text.
var (
	yamlTrue  = regexp.MustCompile(`^(yes|Yes|YES|true|True|TRUE|on|On|ON)$`)
	yamlFalse = regexp.MustCompile(`^(no|No|NO|false|False|FALSE|off|Off|OFF)$`)
	yamlInt   = regexp.MustCompile(`^[-+]?(0b_*[01][01_]*|0x_*[\da-fA-F][\da-fA-F_]*|0(_*[0-7][0-7_]*)?|[1-9][\d_]*(:[0-5]?\d)*)$`)
	yamlFloat = regexp.MustCompile(`^[-+]?((\d[\d_]*(\.[\d_]*)?|\.[\d_]+)[eE][-+]?\d+|\d[\d_]*(:[0-5]?\d)*\.[\d_]*|\.[\d_]+)$`)
	yamlLimit = regexp.MustCompile(`^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$`)
)

// springScalar returns the text that Spring makes of a YAML scalar without quotes.
func springScalar(text string) string {
	if len(text) > maxKeyBytes { // SnakeYAML looks no further either
		return text
	}
	digits, negative := strings.CutPrefix(strings.ReplaceAll(text, "_", ""), "-")
	sign := map[bool]string{true: "-"}[negative]
	switch {
	case yamlTrue.MatchString(text):
		return "true"
	case yamlFalse.MatchString(text):
		return "false"
	case yamlInt.MatchString(text):
		number, ok := new(big.Int).SetString(sign+digits, 0)
		if !ok {
			return sign + strconv.FormatFloat(base60(digits), 'f', 0, 64)
		}
		return number.String()
	case yamlFloat.MatchString(text):
		double, _ := spel.KeyText(base60(digits)) // Java's Double.toString
		return sign + double
	case yamlLimit.MatchString(text) && strings.EqualFold(text, ".nan"):
		return "NaN"
	case yamlLimit.MatchString(text):
		return sign + "Infinity"
	}
	return text
}

// base60 reads a decimal number, or one such as 12:30.
func base60(text string) (number float64) {
	for part := range strings.SplitSeq(text, ":") {
		digit, _ := strconv.ParseFloat(part, 64)
		number = number*60 + digit
	}
	return number
}
