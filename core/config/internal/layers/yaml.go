package layers

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

// A budget bounds the work that all files together may cause.
type budget struct{ keys, bytes int }

func (b *budget) spend(bytes int) error {
	b.keys++
	b.bytes += bytes
	if b.keys > maxKeys || b.bytes > maxExpansion {
		return fmt.Errorf("the configuration has more than %d keys and values or %d MiB once its aliases are expanded", maxKeys, maxExpansion>>20)
	}
	return nil
}

// bareMavenToken matches a value such as @project.version@. It is not YAML, but
// Maven replaces it before Spring reads the file, mostly in keys that are not ours.
var bareMavenToken = regexp.MustCompile(`(?m)^([^#'"\n]*: +| *- +)(@[\w.-]+@[^'\s]*)`)

// parseYAML flattens each document. It works on nodes, which keep their line
// and their text as typed: decoding would turn a password 0123 into 83.
func parseYAML(name, text string, b *budget) ([]property.Document, error) {
	roots, err := yamlRoots(text)
	if err != nil {
		roots, err = yamlRoots(bareMavenToken.ReplaceAllString(text, "$1'$2'"))
	}
	if err != nil {
		return nil, explainYAML(name, text, err)
	}
	var documents []property.Document
	for _, root := range roots {
		f := flattener{name: name, budget: b}
		if root.Kind != yaml.MappingNode && root.ShortTag() != "!!null" {
			return nil, f.errorAt(root, "want keys with values, as in key: value (a file of key=value lines needs the ending .properties)")
		}
		if err := f.walk(root, "", root.Line, 0); err != nil {
			return nil, err
		}
		documents = append(documents, f.entries)
	}
	return documents, nil
}

func yamlRoots(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var node yaml.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, node.Content...)
	}
}

var (
	yamlFault     = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	oddColon      = regexp.MustCompile(`^[\w.-]+:[\x{a0}\x{3000}]`)
	oddColonLine  = regexp.MustCompile(`(?m)^ *` + oddColon.String()[1:])
	oddIndent     = regexp.MustCompile(`(?m)^ *[\t\x{a0}\x{3000}][\t \x{a0}\x{3000}]*[^\s#]`)
)

const (
	oddIndentCause = "the line is indented with a tab or a special space; YAML allows only plain spaces"
	oddColonCause  = "a special space follows the colon; YAML needs a plain one"
)

func explainYAML(name, text string, err error) error {
	lineAt := func(offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }
	line, cause := 1, err.Error()
	if parts := yamlFault.FindStringSubmatch(cause); parts != nil {
		line, _ = strconv.Atoi(parts[1])
		line, cause = max(line, 1), parts[2]
	}
	if anchor := unknownAnchor.FindStringSubmatch(cause); anchor != nil {
		// The parser's message would quote what may be a password.
		line, cause = lineAt(strings.Index(text, "*"+anchor[1])), "a value that starts with * names an anchor, and there is no such anchor; put text in quotes"
	} else if at := oddIndent.FindStringIndex(text); at != nil && lineAt(at[0]) <= line+1 {
		line, cause = lineAt(at[0]), oddIndentCause
	} else if at := oddColonLine.FindStringIndex(text); at != nil && lineAt(at[0]) <= line+1 {
		line, cause = lineAt(at[0]), oddColonCause
	}
	return fmt.Errorf("%s:%d: invalid YAML: %s", name, line, cause)
}

type flattener struct {
	name    string
	budget  *budget
	entries property.Document
}

func (f *flattener) errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", f.name, node.Line, fmt.Sprintf(format, args...))
}

// visit charges for one node, and returns what it stands for.
func (f *flattener) visit(node *yaml.Node, key string, depth int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, f.errorAt(node, "nested more than %d deep, or an alias refers to itself", maxDepth)
	}
	if len(key) > maxKeyBytes {
		return nil, f.errorAt(node, "a key is longer than %d bytes", maxKeyBytes)
	}
	target := node
	if node.Kind == yaml.AliasNode {
		target = node.Alias
	}
	if err := f.budget.spend(len(key) + len(target.Value)); err != nil {
		return nil, f.errorAt(node, "%v", err)
	}
	return target, nil
}

func (f *flattener) walk(node *yaml.Node, key string, line, depth int) error {
	node, err := f.visit(node, key, depth)
	switch {
	case err != nil:
		return err
	case node.Style == 0 && oddColon.MatchString(node.Value):
		return f.errorAt(node, "invalid YAML: %s", oddColonCause)
	case len(node.Content) == 0:
		f.leaf(node, key, line)
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			if err := f.walk(item, key+"["+strconv.Itoa(i)+"]", item.Line, depth+1); err != nil {
				return err
			}
		}
	default:
		return f.mapping(node, key, depth, map[string]bool{})
	}
	return nil
}

func (f *flattener) leaf(node *yaml.Node, key string, line int) {
	e := property.NewEntry(key, node.Value, f.name+":"+strconv.Itoa(line))
	tag := node.ShortTag()
	if tag == "!!null" {
		e.Text = ""
	}
	if !strings.HasPrefix(tag, "!!") || tag == "!!null" && node.Anchor != "" && node.Value == "" {
		e.Flaw = "YAML gives a leading ! or & a meaning of its own; put the value in quotes"
	}
	if read := springScalar(e.Text); node.Style == 0 && read != e.Text {
		e.InSpring, e.Remedy = read, "put it in quotes, or write it as Spring reads it"
	}
	if key != "" {
		f.entries = append(f.entries, e)
	}
}

// mapping walks the keys that are not yet taken: a mapping's own keys beat
// those that it merges with <<, and the first merged beats the second.
func (f *flattener) mapping(node *yaml.Node, prefix string, depth int, taken map[string]bool) error {
	var merged []*yaml.Node
	lines := map[string]int{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		keyNode, valueNode := node.Content[i], node.Content[i+1]
		if keyNode.ShortTag() == "!!merge" {
			merged = append(merged, valueNode)
			continue
		}
		name, err := f.keyName(keyNode, depth)
		if err != nil {
			return err
		}
		key := strings.TrimPrefix(prefix+"."+name, ".")
		if strings.HasPrefix(name, "[") {
			key = prefix + name
		}
		if first, repeated := lines[name]; repeated {
			return f.errorAt(keyNode, "%s: duplicate key, first on line %d; join the two, or put --- between them", key, first)
		}
		lines[name] = keyNode.Line
		if !taken[name] {
			taken[name] = true
			first := len(f.entries)
			if err := f.walk(valueNode, key, keyNode.Line, depth+1); err != nil {
				return err
			}
			checkKey(keyNode, f.entries[first:])
		}
	}
	return f.merge(merged, prefix, depth+1, taken)
}

// checkKey marks the entries below a key that Spring reads as another.
func checkKey(node *yaml.Node, below property.Document) {
	read := springScalar(node.Value)
	for _, e := range below {
		if node.Style == 0 && read != node.Value && !e.Strict {
			e.KeyFlaw = fmt.Sprintf("Spring reads the key %s as %s; put it in quotes", node.Value, read)
		}
	}
}

func (f *flattener) merge(sources []*yaml.Node, prefix string, depth int, taken map[string]bool) error {
	for _, source := range sources {
		target, err := f.visit(source, prefix, depth)
		switch {
		case err != nil:
		case target.Kind == yaml.SequenceNode:
			err = f.merge(target.Content, prefix, depth+1, taken)
		case target.Kind == yaml.MappingNode:
			err = f.mapping(target, prefix, depth, taken)
		default:
			err = f.errorAt(source, "<< takes a mapping or a list of mappings")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *flattener) keyName(keyNode *yaml.Node, depth int) (string, error) {
	node, err := f.visit(keyNode, "", depth)
	switch {
	case err != nil:
		return "", err
	case node.Kind == yaml.SequenceNode && len(node.Content) == 1:
		return "[" + node.Content[0].Value + "]", nil // [a.b]: without quotes, which Spring accepts
	case node.Kind != yaml.ScalarNode:
		return "", f.errorAt(keyNode, "a key must be text; if this is a {{template}}, fill it in or put it in quotes")
	case node.Style == 0 && strings.IndexFunc(node.Value, unicode.IsSpace) == 0:
		return "", f.errorAt(keyNode, "invalid YAML: %s", oddIndentCause)
	}
	return node.Value, nil
}
