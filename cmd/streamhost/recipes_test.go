package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
)

func TestTheManualsRecipesPassAStrictCheck(t *testing.T) {
	t.Parallel()
	pages := []string{"../../README.md"}
	for _, pattern := range []string{"../../docs/*.md", "../../docs/reference/*.md"} {
		found, err := filepath.Glob(pattern)
		testkit.Must(t, err)
		pages = append(pages, found...)
	}
	recipe := regexp.MustCompile("(?s)```yaml\r?\n(.*?)```")
	for _, page := range pages {
		text, err := os.ReadFile(page)
		testkit.Must(t, err)
		for i, block := range recipe.FindAllStringSubmatch(string(text), -1) {
			if strings.HasPrefix(block[1], "# binders.d/") { // a manifest
				continue
			}
			t.Run(fmt.Sprintf("%s/%d", strings.TrimPrefix(page, "../../"), i+1), func(t *testing.T) { checkRecipe(t, block[1]) })
		}
	}
}

func checkRecipe(t *testing.T, recipe string) {
	folder := t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(folder, "application.yml"), []byte(recipe), 0o600))
	env := []string{"PATH=" + programs, "HOME=" + folder, "TMPDIR=" + os.TempDir()}
	addresses := map[string]string{
		"BROKERS": "127.0.0.1:1", "KAFKA_BROKERS": "127.0.0.1:1", "TOKEN_URL": "https://127.0.0.1:1",
		"RABBIT_URL": "amqp://127.0.0.1:1", "NATS_URL": "nats://127.0.0.1:1", "REDIS_URL": "redis://127.0.0.1:1",
	}
	for _, placeholder := range regexp.MustCompile(`\$\{([A-Z_]+)\}`).FindAllStringSubmatch(recipe, -1) {
		value, ok := addresses[placeholder[1]]
		if !ok {
			value = "text"
		}
		env = append(env, placeholder[1]+"="+value)
	}
	args := []string{"config", "check", "--strict"}
	if !regexp.MustCompile(`rabbit|kafka|nats|redis`).MatchString(recipe) { // it is meant for any binder
		args = append(args, "--binder", "kafka")
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(programs, "streamhost"), args...)
	cmd.Dir, cmd.Env = folder, env
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s\ngave %v:\n%s", recipe, err, output)
	}
}
