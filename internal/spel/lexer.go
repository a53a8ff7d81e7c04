package spel

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

type tokenKind int

const (
	tokenEnd tokenKind = iota
	tokenName
	tokenLiteral
	tokenSymbol
)

type token struct {
	kind  tokenKind
	text  string
	value any // of a literal
	at    int // counted in characters, from 1
}

var (
	namePattern   = regexp.MustCompile(`^[\pL_$][\pL\d_$]*`)
	numberPattern = regexp.MustCompile(`^(0[xX][[:xdigit:]]+[lL]?|\d+(\.\d+)?([eE][-+]?\d+)?[lLfFdD]?)`)
	stringPattern = regexp.MustCompile(`^('([^']|'')*'|"([^"]|"")*")`)
	symbolPattern = regexp.MustCompile(`^(\?\.|\?:|[=!<>]=|&&|\|\||\+\+|--|[?!^]\[|[#$]\{|(?s:.))`)
)

// lex splits source into tokens, the last of which is tokenEnd.
func lex(source string) []token {
	var tokens []token
	for rest := source; ; {
		rest = strings.TrimLeft(rest, " \t\r\n")
		t := token{at: utf8.RuneCountInString(source[:len(source)-len(rest)]) + 1}
		if rest == "" {
			return append(tokens, t)
		}
		text, number, name := stringPattern.FindString(rest), numberPattern.FindString(rest), namePattern.FindString(rest)
		switch {
		case text != "":
			quote := text[:1]
			t.kind, t.text, t.value = tokenLiteral, text, strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
		case number != "":
			t.kind, t.text, t.value = tokenLiteral, number, parseNumber(number)
		case name != "" && !strings.HasPrefix(rest, "${"):
			t.kind, t.text = tokenName, name
		default:
			t.kind, t.text = tokenSymbol, symbolPattern.FindString(rest)
		}
		tokens = append(tokens, t)
		rest = rest[len(t.text):]
	}
}

func parseNumber(literal string) any {
	text, base := strings.ToLower(literal), 10
	if hex, ok := strings.CutPrefix(text, "0x"); ok {
		text, base = hex, 16
	}
	var v any
	var err error
	switch {
	case strings.HasSuffix(text, "l"):
		v, err = strconv.ParseInt(strings.TrimSuffix(text, "l"), base, 64)
	case base == 10 && strings.HasSuffix(text, "f"):
		var f float64
		f, err = strconv.ParseFloat(strings.TrimSuffix(text, "f"), 32)
		v = float32(f)
	case base == 10 && strings.ContainsAny(text, ".ed"):
		v, err = strconv.ParseFloat(strings.TrimSuffix(text, "d"), 64)
	default:
		n, err := strconv.ParseInt(text, base, 32)
		if err != nil {
			fail("%s is too large for an Integer; write %[1]sL for a Long", literal)
		}
		v = int32(n)
	}
	if err != nil {
		fail("the number %s is out of range for its type", literal)
	}
	return v
}
