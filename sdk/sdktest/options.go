// Package sdktest keeps a binder's manual in step with its options.
package sdktest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

const (
	openingMarker = "<!-- options -->"
	closingMarker = "<!-- /options -->"
)

// CheckOptionTables fails the test unless a Markdown file holds [OptionTables]
// between the lines <!-- options --> and <!-- /options -->. With
// STREAMHOST_UPDATE=1 it writes them there instead.
func CheckOptionTables(t testing.TB, spec sdk.Spec, path string) {
	t.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(page), openingMarker)
	current, after, found := strings.Cut(rest, closingMarker)
	want := "\n\n" + OptionTables(spec) + "\n"
	switch {
	case !found:
		t.Fatalf("%s needs the lines %s and %s, where the tables of options belong", path, openingMarker, closingMarker)
	case strings.ReplaceAll(current, "\r\n", "\n") == want:
	case os.Getenv("STREAMHOST_UPDATE") != "1":
		t.Errorf("the tables of options in %s are out of date; run this test with STREAMHOST_UPDATE=1", path)
	default:
		if err := os.WriteFile(path, []byte(before+openingMarker+want+closingMarker+after), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// OptionTables describes a binder's options in Markdown, under headings of the third level.
func OptionTables(spec sdk.Spec) string {
	root := "streamhost." + spec.Name
	binderPlace := fmt.Sprintf("Under `%s.binder`.", root)
	if len(spec.Prefixes) > 0 {
		binderPlace += fmt.Sprintf(" Names that start with `%s` are full keys.", strings.Join(spec.Prefixes, "` or `"))
	}
	const bindingPlace = "Under `%[1]s.bindings.<binding>.%[2]s`, or `%[1]s.default.%[2]s` for all bindings."
	return strings.Join(slices.Concat(
		section("Binder options", binderPlace, spec.BinderOptions),
		section("Producer options", fmt.Sprintf(bindingPlace, root, "producer"), spec.ProducerOptions),
		section("Consumer options", fmt.Sprintf(bindingPlace, root, "consumer"), spec.ConsumerOptions),
	), "\n\n") + "\n"
}

// section returns blocks of Markdown.
func section(title, place string, options []sdk.Option) []string {
	if len(options) == 0 {
		return nil
	}
	var honoured, others []string
	for i := 0; i < len(options); i++ {
		option := options[i]
		if option.Type != sdk.TypeIgnored && option.Type != sdk.TypeRefused {
			honoured = append(honoured, row(names(option), typeOf(option), code(option.Default), option.Doc))
			continue
		}
		// Neighbours that are left out for the same reason share a row.
		shared := []string{names(option)}
		for ; i+1 < len(options) && effect(options[i+1]) == effect(option) && options[i+1].Doc == option.Doc; i++ {
			shared = append(shared, names(options[i+1]))
		}
		others = append(others, row(strings.Join(shared, ", "), effect(option), option.Doc))
	}
	return slices.Concat([]string{"### " + title, place},
		table(honoured, "Option", "Type", "Default", "Meaning"), table(others, "Option", "If set", "Why"))
}

func table(rows []string, columns ...string) []string {
	if len(rows) == 0 {
		return nil
	}
	return []string{row(columns...) + "\n" + strings.Repeat("|---", len(columns)) + "|\n" + strings.Join(rows, "\n")}
}

var cellEscapes = strings.NewReplacer("|", `\|`, "\n", " ")

func row(cells ...string) string {
	line := "|"
	for _, cell := range cells {
		// Outside code, a placeholder such as <group> would vanish as an HTML tag.
		spans := strings.Split(cellEscapes.Replace(cell), "`")
		for i := 0; i < len(spans); i += 2 {
			spans[i] = strings.ReplaceAll(spans[i], "<", `\<`)
		}
		line += " " + strings.Join(spans, "`") + " |"
	}
	return line
}

func code(texts ...string) string {
	if joined := strings.Join(texts, "`, `"); joined != "" {
		return "`" + joined + "`"
	}
	return ""
}

func names(option sdk.Option) string {
	if len(option.Aliases) == 0 {
		return code(option.Name)
	}
	return code(option.Name) + " (or " + code(option.Aliases...) + ")"
}

func typeOf(option sdk.Option) string {
	text := string(option.Type)
	switch {
	case len(option.Choices) > 0:
		text = code(option.Choices...)
	case option.Role == sdk.RoleRoute || option.Role == sdk.RoleKey || option.Role == sdk.RoleDelay:
		text = "expression"
	case option.Unit != 0 && option.Unit != time.Millisecond:
		text += fmt.Sprintf(" (a bare number counts %s)", option.Unit)
	}
	if option.Secret {
		text += ", secret"
	}
	return text
}

func effect(option sdk.Option) string {
	if option.Type == sdk.TypeRefused && option.Default != "" {
		return "refused unless " + code(option.Default)
	}
	return string(option.Type)
}
