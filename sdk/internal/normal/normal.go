// Package normal reads the values of options by Spring's rules. Each function
// returns a value's plain form, or "" if the text is not such a value.
package normal

import (
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Bool returns true or false.
func Bool(text string) string {
	switch strings.ToLower(text) {
	case "true", "on", "yes", "1":
		return "true"
	case "false", "off", "no", "0":
		return "false"
	}
	return ""
}

// Int returns a decimal number.
func Int(text string) string {
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return ""
	}
	return strconv.FormatInt(number, 10)
}

// Float returns a finite decimal number.
func Float(text string) string {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return ""
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

var sizePattern = regexp.MustCompile(`^(\d+) ?(?:([KMG])I?B|B)?$`)

// Size returns a number of bytes.
func Size(text string) string {
	match := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		return ""
	}
	shift := map[string]int{"K": 10, "M": 20, "G": 30}[match[2]]
	number, err := strconv.ParseInt(match[1], 10, 64-shift)
	if err != nil {
		return ""
	}
	return strconv.FormatInt(number<<shift, 10)
}

// daysPattern matches what Spring reads and Go does not: 2d, and ISO 8601's P1DT2H.
var daysPattern = regexp.MustCompile(`^(?:p?(\d+)d|p)(?:t([\d.hms]+))?$`)

// Duration returns milliseconds, as in 1500ms. A bare number counts units.
func Duration(text string, unit time.Duration) string {
	text = strings.ToLower(text)
	if unit == 0 {
		unit = time.Millisecond
	}
	whole := "0"
	if Int(text) != "" {
		whole, text = text, "0"
	} else if match := daysPattern.FindStringSubmatch(text); match != nil && text != "p" {
		whole, unit, text = "0"+match[1], 24*time.Hour, "0"+match[2]
	}
	count, countErr := strconv.ParseInt(whole, 10, 64)
	rest, restErr := time.ParseDuration(text)
	total := big.NewInt(count)
	total.Mul(total, big.NewInt(int64(unit))).Add(total, big.NewInt(int64(rest)))
	if countErr != nil || restErr != nil || !total.IsInt64() {
		return ""
	}
	milliseconds := new(big.Rat).SetFrac(total, big.NewInt(int64(time.Millisecond))).FloatString(6)
	return strings.TrimSuffix(strings.TrimRight(milliseconds, "0"), ".") + "ms"
}

var separators = strings.NewReplacer("-", "", "_", "")

// Choice returns a choice as it was declared.
func Choice(text string, choices []string) string {
	if slices.Contains(choices, text) { // without its separator, -1 would be 1
		return text
	}
	for _, choice := range choices {
		if strings.EqualFold(separators.Replace(text), separators.Replace(choice)) {
			return choice
		}
	}
	return ""
}
