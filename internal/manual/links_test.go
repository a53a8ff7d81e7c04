package manual

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
)

const top = "../.."

var (
	repository = os.DirFS(top)

	fence      = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s:]+)\)`) // with a colon it is a URL
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	mention    = regexp.MustCompile(`\bdocs/[\w/-]+\.(?:md|png|svg)(?:#[\w-]+)?`)
	notInSlug  = regexp.MustCompile(`[^\p{L}\p{N} _-]`)
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	testkit.Must(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// sources returns the repository's text files, without what is built or fetched.
func sources(t *testing.T) (names []string) {
	endings := []string{".md", ".go", ".proto", ".py", ".js", ".html", ".yml", ".yaml", ".json", ".txtar", ".tmpl"}
	testkit.Must(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
			if hidden || slices.Contains([]string{"bin", "dist", "out", "target"}, entry.Name()) {
				return fs.SkipDir
			}
		case slices.Contains(endings, path.Ext(name)), path.Dir(name) == "scripts", name == "Makefile":
			names = append(names, name)
		}
		return nil
	}))
	return names
}

// targets returns what a file points to, from the top of the repository.
func targets(t *testing.T, name string) []string {
	text := read(t, name)
	if path.Ext(name) != ".md" {
		return mention.FindAllString(text, -1)
	}
	var found []string
	for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(fence.ReplaceAllString(text, ""), ""), -1) {
		target := match[1]
		if strings.HasPrefix(target, "#") {
			target = path.Base(name) + target
		}
		found = append(found, path.Join(path.Dir(name), target))
	}
	return found
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		name := slug
		if seen[slug] > 0 {
			name = fmt.Sprintf("%s-%d", slug, seen[slug])
		}
		seen[slug]++
		names = append(names, name)
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, name := range sources(t) {
		for _, target := range targets(t, name) {
			file, anchor, _ := strings.Cut(target, "#")
			if _, err := fs.Stat(repository, file); err != nil {
				t.Errorf("%s points to %s, which does not exist", name, file)
			} else if anchor != "" && !slices.Contains(anchors(read(t, file)), anchor) {
				t.Errorf("%s points to %s, which has no heading #%s", name, file, anchor)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	listed := targets(t, "README.md")
	for _, name := range sources(t) {
		if strings.HasPrefix(name, "docs/") && path.Ext(name) == ".md" && !slices.Contains(listed, name) {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}
