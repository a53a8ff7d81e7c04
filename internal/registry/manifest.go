package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxManifestBytes = 64 << 10

// Manifest says how to start a binder.
type Manifest struct {
	// Types are the binder's names, in lower case.
	Types []string `yaml:"types,flow"`
	// Command is the program's path, or a bare name to seek. See [Manifest.Program].
	Command string   `yaml:"command"`
	Args    []string `yaml:"args,omitempty"`
	// Env lists variables for the plugin: NAME passes on the host's, and
	// NAME=value sets one.
	Env []string `yaml:"env,omitempty"`
	// Lacks lists which of "delay" and "expiry" the binder does not declare. It is for streamtest, which starts no program to ask.
	Lacks []string `yaml:"lacks,flow,omitempty"`
	// SHA256 is the program's checksum in hex, or empty for no check.
	SHA256 string `yaml:"sha256,omitempty"`
	// Origin is the manifest's path, or begins with [BuiltIn].
	Origin string `yaml:"-"`
}

var (
	typePattern     = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)
	variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*(=|$)`)
	checksumPattern = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	wordPattern     = regexp.MustCompile(`#.*|[\w.-]+`)
	yamlLinePattern = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
)

func checkType(name string) error {
	if !typePattern.MatchString(name) {
		return fmt.Errorf("%q cannot be a binder type: use letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

func readManifest(path string) Entry {
	text, err := readSmallFile(path)
	entry := parse(path, filepath.Base(path), text)
	if err == nil {
		err = checkWriters(path)
	}
	if err != nil {
		entry.Manifest, entry.Err = Manifest{Types: entry.Types, Origin: path}, err
	}
	if command := entry.Command; !isBare(command) && !filepath.IsAbs(command) {
		entry.Command = filepath.Join(filepath.Dir(path), command)
	}
	return entry
}

func isBare(command string) bool {
	return !strings.ContainsAny(command, "/"+string(filepath.Separator))
}

// readSmallFile returns the start of a file that is too large, with the error.
func readSmallFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info.Size() > maxManifestBytes {
		err = fmt.Errorf("%s: a manifest has at most %d KiB", path, maxManifestBytes>>10)
	}
	text, readErr := io.ReadAll(io.LimitReader(file, maxManifestBytes))
	return text, errors.Join(err, readErr)
}

// parse reads a manifest. One that is broken still claims its types, so that a
// later manifest does not take its place unnoticed.
func parse(origin, fileName string, text []byte) Entry {
	p := parser{Manifest: Manifest{Origin: origin}}
	p.document(text)
	if p.err == nil {
		return Entry{Manifest: p.Manifest}
	}
	entry := Entry{Manifest: Manifest{Types: p.Types, Origin: origin}, Err: p.err}
	if len(entry.Types) == 0 {
		entry.Types = []string{strings.ToLower(strings.TrimSuffix(fileName, filepath.Ext(fileName)))}
		entry.mentions = wordPattern.FindAllString(strings.ToLower(string(text)), -1)
	}
	return entry
}

// parser keeps the first error and reads on, to learn the types.
type parser struct {
	Manifest
	err error
}

func (p *parser) fail(line int, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("%s:%d: %s", p.Origin, line, fmt.Sprintf(format, args...))
	}
}

func (p *parser) document(text []byte) {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(&document)
	if err == nil {
		err = decoder.Decode(&second)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		place := strings.TrimSuffix(p.Origin+":"+yamlLinePattern.ReplaceAllString(yamlLinePattern.FindString(err.Error()), "$1"), ":")
		p.err = fmt.Errorf("%s: %s", place, yamlLinePattern.ReplaceAllString(err.Error(), ""))
		return
	}
	if len(second.Content) > 0 && second.Content[0].ShortTag() != "!!null" {
		p.fail(second.Line, "a file holds one manifest; move this one to a file of its own")
		return
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		p.fail(1, "a manifest needs the keys types and command")
		return
	}
	root, seen := document.Content[0], map[string]bool{}
	for pair := range slices.Chunk(root.Content, 2) {
		if seen[pair[0].Value] {
			p.fail(pair[0].Line, "%s is set twice", pair[0].Value)
		}
		seen[pair[0].Value] = true
		p.key(pair[0], pair[1])
	}
	if len(p.Types) == 0 {
		p.fail(root.Line, "types is missing: list the binder's names, as in types: [nats]")
	}
	if p.Command == "" {
		p.fail(root.Line, "command is missing: give the path or the name of the binder's program")
	}
}

func (p *parser) key(key, value *yaml.Node) {
	switch key.Value {
	case "types":
		for _, item := range p.list(key, value) {
			name := strings.ToLower(item.Value)
			if err := checkType(name); err != nil {
				p.fail(item.Line, "%v", err)
			} else if !slices.Contains(p.Types, name) {
				p.Types = append(p.Types, name)
			}
		}
	case "command":
		if value.Kind != yaml.ScalarNode {
			p.fail(value.Line, "command is one path or name; its arguments go under args")
		} else if value.ShortTag() != "!!null" {
			p.Command = value.Value
		}
	case "args":
		for _, item := range p.list(key, value) {
			p.Args = append(p.Args, item.Value)
		}
	case "env":
		for _, item := range p.list(key, value) {
			if !variablePattern.MatchString(item.Value) {
				p.fail(item.Line, "an item of env is NAME or NAME=value")
			}
			p.Env = append(p.Env, item.Value)
		}
	case "lacks":
		for _, item := range p.list(key, value) {
			if item.Value != "delay" && item.Value != "expiry" {
				p.fail(item.Line, "an item of lacks is delay or expiry")
			}
			p.Lacks = append(p.Lacks, item.Value)
		}
	case "sha256":
		if !checksumPattern.MatchString(value.Value) {
			p.fail(value.Line, "sha256 is 64 hex digits; remove the key to skip the check")
		}
		p.SHA256 = strings.ToLower(value.Value)
	default:
		p.fail(key.Line, "unknown key %q: a manifest has types, command, args, env, lacks and sha256", key.Value)
	}
}

// list returns nodes, whose text is as it was written: 0123 is not 83.
func (p *parser) list(key, value *yaml.Node) []*yaml.Node {
	nested := slices.ContainsFunc(value.Content, func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode })
	if nested || value.Kind != yaml.SequenceNode && value.ShortTag() != "!!null" {
		p.fail(value.Line, "%s is a list of texts, as in %[1]s: [one, two]", key.Value)
		return nil
	}
	return value.Content
}
