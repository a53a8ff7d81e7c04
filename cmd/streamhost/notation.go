package main

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/streamhost/streamhost/core/config"
)

// notation is a language for drawings. Names appear only in labels, through escape.
type notation struct {
	begin, end               string
	application, destination string // take an id and a label
	arrow, line              string // take two ids and a label
	escape                   func(string) string
}

var notations = map[string]notation{
	"mermaid": {
		begin:       "flowchart LR\n",
		application: `n%d["%s"]`, destination: `n%d(["%s"])`,
		arrow: `n%[1]d -->|"%[3]s"| n%[2]d`, line: `n%[1]d -.-|"%[3]s"| n%[2]d`,
		escape: escapeMermaid,
	},
	"dot": {
		begin: "digraph streamhost {\n  rankdir=LR;\n", end: "}\n",
		application: `n%d [shape=box, label="%s"];`, destination: `n%d [shape=ellipse, label="%s"];`,
		arrow: `n%d -> n%d [label="%s"];`, line: `n%d -> n%d [dir=none, style=dashed, label="%s"];`,
		escape: strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`).Replace,
	},
}

// escapeMermaid writes as entities all that Mermaid could take for syntax, Markdown or HTML.
func escapeMermaid(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" -.,()", r) {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "#%d;", r)
		}
	}
	return escaped.String()
}

func (n notation) draw(all []edge) []byte {
	nodes, edges := []byte(n.begin), []byte(nil)
	ids := map[node]int{}
	declare := func(box node, shape string) int {
		if ids[box] == 0 {
			ids[box] = len(ids) + 1
			nodes = fmt.Appendf(nodes, "  "+shape+"\n", ids[box], n.escape(visible(box.String())))
		}
		return ids[box]
	}
	for _, l := range all {
		from, to, edge := declare(l.application, n.application), declare(l.destination, n.destination), n.arrow
		switch l.direction {
		case config.Input:
			from, to = to, from
		case config.UnknownDirection:
			edge = n.line
		case config.Output:
		}
		edges = fmt.Appendf(edges, "  "+edge+"\n", from, to, n.escape(visible(l.label)))
	}
	return append(append(nodes, edges...), n.end...)
}
