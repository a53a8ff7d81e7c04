package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAnUnreadableHomeFolderStopsNothing(t *testing.T) {
	for _, closed := range []string{".", ".config/streamhost/binders.d"} {
		home, err := os.MkdirTemp("", "home")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = os.Chmod(home, 0o700), os.RemoveAll(home) })
		if err := errors.Join(os.MkdirAll(filepath.Join(home, closed), 0o755), os.Chmod(home, 0o755), os.Chmod(programs, 0o755)); err != nil {
			t.Fatal(err)
		}
		// The folder is closed once it is the working folder, as after sudo -u.
		script := `chmod 0 "$0" && exec "$1" send x --binder memory --set streamhost.default.producer.allow-unroutable=true`
		cmd := exec.CommandContext(t.Context(), "sh", "-c", script, closed, filepath.Join(programs, "streamhost"))
		cmd.Dir, cmd.Env, cmd.Stdin = home, []string{"HOME=" + home, "PATH=/usr/bin:/bin"}, strings.NewReader("1\n")
		if os.Geteuid() == 0 { // who may read everything
			const nobody = 65534
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			if err := os.Chown(filepath.Join(home, closed), nobody, nobody); err != nil {
				t.Fatal(err)
			}
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("with %s closed: %v\n%s", closed, err, output)
		}
	}
}
