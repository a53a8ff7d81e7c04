package cases

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/conformance/internal/probe"
)

func TestRulesAndCasesMatch(t *testing.T) {
	ids, checked := map[string]bool{}, map[string]bool{}
	wellFormed := regexp.MustCompile(`^[a-z-]+/[a-z-]+$`)
	for _, c := range All() {
		if ids[c.ID] || !wellFormed.MatchString(c.ID) {
			t.Errorf("the id %q is taken or malformed", c.ID)
		}
		if RuleText(c.Rule) == "" || c.Cause == "" {
			t.Errorf("%s lacks a rule or a usual cause", c.ID)
		}
		ids[c.ID], checked[c.Rule] = true, true
	}
	for _, each := range rules {
		if !checked[each.number] {
			t.Errorf("no case checks rule %s, or its number is used twice", each.number)
		}
		delete(checked, each.number)
	}
}

// The page has a table of rules under each heading that starts with a number.
func TestSpecificationPage(t *testing.T) {
	const path = "../../../docs/reference/specification.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	have := strings.ReplaceAll(string(page), "\r\n", "\n")
	section := regexp.MustCompile(`(?s)(\n## (\d+)\. .*?\| Rule \| A binder must keep to this \| Cases \|\n\|---\|---\|---\|\n)(?:\|[^\n]*\n)*`)
	want := section.ReplaceAllStringFunc(have, func(text string) string {
		match := section.FindStringSubmatch(text)
		return match[1] + ruleRows(match[2])
	})
	for _, each := range rules {
		if !strings.Contains(want, "\n| "+each.number+" |") {
			t.Errorf("%s has no section for rule %s", path, each.number)
		}
	}
	if os.Getenv("STREAMHOST_UPDATE") == "1" {
		if err := os.WriteFile(path, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if have != want {
		t.Errorf("%s is out of date; run: make generate", path)
	}
}

func ruleRows(section string) string {
	var rows strings.Builder
	for _, each := range rules {
		if !strings.HasPrefix(each.number, section+".") {
			continue
		}
		var cells []string
		for _, c := range slices.DeleteFunc(All(), func(c probe.Case) bool { return c.Rule != each.number }) {
			var needs []string
			for _, n := range c.Needs {
				needs = append(needs, n.Name)
			}
			cell := "`" + c.ID + "`"
			if len(needs) > 0 {
				cell += " (needs " + strings.Join(needs, " and ") + ")"
			}
			cells = append(cells, cell)
		}
		fmt.Fprintf(&rows, "| %s | %s | %s |\n", each.number, each.text, strings.Join(cells, ", "))
	}
	return rows.String()
}
