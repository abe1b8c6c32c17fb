//go:build unix

package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// CheckWritable fails if a folder's permissions keep this process from making files in it. It changes nothing.
func (OS) CheckWritable(dir string) error {
	if err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS); errors.Is(err, syscall.EACCES) {
		return &fs.PathError{Op: "write", Path: dir, Err: err}
	}
	return nil
}

// accessRemedy says how this process gets access to a path in a folder. whole: all in the folder is Troupe's.
// No command that it gives changes the owner of anything above the folder.
func accessRemedy(folder, path string, whole bool) string {
	folder, _ = filepath.Abs(folder) // they fail only without a working folder, and then nothing is found
	path, _ = filepath.Abs(path)
	uid := os.Geteuid()
	owner, recursive := fmt.Sprintf("%d:%d", uid, os.Getegid()), ""
	if whole {
		recursive = "-R "
	}
	for _, above := range stepsTo("/", filepath.Dir(folder)) {
		if _, err := os.Stat(above + "/."); errors.Is(err, fs.ErrPermission) {
			return fmt.Sprintf("this process runs as uid %d, which may not enter %s: have its owner run `chmod o+x %s`", uid, above, shellQuote(above))
		}
	}
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("this process runs as uid %d, which may not make the folder: as root, run `mkdir -p %s && chown %s %[2]s`", uid, shellQuote(folder), owner)
	}
	if folder == "/" {
		return fmt.Sprintf("this process runs as uid %d, and needs a folder of its own", uid)
	}
	for _, step := range stepsTo(folder, path) {
		if info, err := os.Stat(step); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != uid {
			return fmt.Sprintf("this process runs as uid %d, and %s belongs to uid %d: run it as that user or, if the folder is only for Troupe, have root run `chown %s%s %s`",
				uid, step, info.Sys().(*syscall.Stat_t).Uid, recursive, owner, shellQuote(treeOf(folder, step)))
		}
	}
	return fmt.Sprintf("this process runs as uid %d, which owns the folder: run `chmod %su+rwX %s`", uid, recursive, shellQuote(treeOf(folder, path)))
}

// stepsTo lists the paths from top down to path, with both. It has only top if path is not beneath that.
func stepsTo(top, path string) (steps []string) {
	for ; isBeneath(top, path); path = filepath.Dir(path) {
		steps = append(steps, path)
	}
	steps = append(steps, top)
	slices.Reverse(steps)
	return steps
}

func isBeneath(top, path string) bool {
	return path != top && strings.HasPrefix(path, strings.TrimSuffix(top, "/")+"/")
}

// treeOf is what a recursive command must name to reach a path in a folder. Those follow no symbolic links,
// so it is the real place of the last link on the way, or else of the folder.
func treeOf(folder, path string) string {
	tree := folder
	for _, step := range stepsTo(folder, path) {
		if info, err := os.Lstat(step); err == nil && info.Mode().Type() == fs.ModeSymlink {
			if target, err := filepath.EvalSymlinks(step); err == nil {
				tree = target
			}
		}
	}
	return tree
}
