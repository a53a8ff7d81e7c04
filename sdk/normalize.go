package sdk

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Normalize checks one value as a user wrote it, by Spring's rules, and returns
// its plain form: true or false, a decimal number, a size in bytes, a duration
// such as 1500ms, or a choice as it was declared. Text is left as it is.
func (o Option) Normalize(text string) (string, error) {
	trimmed := strings.TrimSpace(text)
	normal, want := text, ""
	switch o.Type {
	case TypeRefused:
		if !strings.EqualFold(trimmed, o.Default) {
			return "", errors.New("not supported: " + o.Doc)
		}
	case TypeBool:
		normal, want = normalBool(trimmed), "true or false"
	case TypeInt:
		normal, want = normalInt(trimmed), "a whole number"
	case TypeFloat:
		normal, want = normalFloat(trimmed), "a number"
	case TypeSize:
		normal, want = normalSize(trimmed), "a size such as 1024, 16KB or 1MB"
	case TypeDuration:
		normal, want = normalDuration(trimmed, o.Unit), "a duration such as 500ms or 5s"
	case TypeText:
		if len(o.Choices) > 0 {
			normal, want = normalChoice(trimmed, o.Choices), "one of "+strings.Join(o.Choices, ", ")
		}
	}
	switch {
	case want == "" || normal != "":
		return normal, nil
	case o.Secret:
		return "", errors.New("want " + want)
	default:
		return "", fmt.Errorf("want %s, not %q", want, text)
	}
}

func normalBool(text string) string {
	switch strings.ToLower(text) {
	case "true", "on", "yes", "1":
		return "true"
	case "false", "off", "no", "0":
		return "false"
	}
	return ""
}

func normalInt(text string) string {
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return ""
	}
	return strconv.FormatInt(number, 10)
}

func normalFloat(text string) string {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return ""
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

var sizePattern = regexp.MustCompile(`^(\d+) ?(?:([KMG])I?B|B)?$`)

func normalSize(text string) string {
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

func normalDuration(text string, unit time.Duration) string {
	text = strings.ToLower(text)
	if unit == 0 {
		unit = time.Millisecond
	}
	whole := "0"
	if normalInt(text) != "" {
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

func normalChoice(text string, choices []string) string {
	for _, choice := range choices {
		if strings.EqualFold(separators.Replace(text), separators.Replace(choice)) {
			return choice
		}
	}
	return ""
}
