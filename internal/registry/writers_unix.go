//go:build unix

package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const maxLinks = 255

// checkWriters refuses a file that any user could change or replace, whether by
// the absolute path given or by where its links lead.
func checkWriters(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	// Each link on the way may lie in a folder of its own.
	var ways []string
	for way := path; way != "" && len(ways) <= maxLinks; way = followFirstLink(way) {
		ways = append(ways, way)
	}
	for _, start := range append(ways, target) {
		child := ""
		for at := start; at != child; at, child = filepath.Dir(at), at {
			if err := checkStep(at, child); err != nil {
				return err
			}
		}
	}
	return nil
}

// followFirstLink replaces the link nearest to the root with its target. It returns "" if there is none.
func followFirstLink(path string) (followed string) {
	for at := path; at != filepath.Dir(at); at = filepath.Dir(at) {
		if target, err := os.Readlink(at); err == nil {
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(at), target)
			}
			followed = filepath.Join(target, path[len(at):])
		}
	}
	if _, err := os.Stat(followed); err != nil { // Join misreads a target with .. after another link
		return ""
	}
	return followed
}

// checkStep checks a file, or a folder on the way to child.
func checkStep(path, child string) error {
	info, err := os.Stat(path)
	// Kubernetes mounts configuration read-only, in folders of mode 0777.
	if err != nil || info.Mode()&0o002 == 0 || errors.Is(unix.Access(path, unix.W_OK), unix.EROFS) {
		return err
	}
	if !info.IsDir() {
		return fmt.Errorf("%s is world-writable, so %s; run chmod o-w on it", path, errReplaceable.Error())
	}
	if info.Mode()&fs.ModeSticky == 0 {
		return fmt.Errorf("%s is world-writable, so %w; run chmod o-w on it", path, errReplaceable)
	}
	if info, err = os.Lstat(child); err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user and lies in the world-writable folder %s, so %w; move it, or make it your own", child, path, errReplaceable)
	}
	return nil
}
