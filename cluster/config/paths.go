package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"unicode"
)

var windowsPath = regexp.MustCompile(`^[A-Za-z]:[/\\]|\\`)

// path makes its text absolute. Empty text leaves the default.
func path(field *string) value {
	v := optional(typed(field, parsePath, verbatim))
	v.isPath = true
	return v
}

func parsePath(text string) (string, error) {
	switch {
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", errors.New("must be a path without control characters")
	case runtime.GOOS != "windows" && windowsPath.MatchString(text):
		return "", errors.New("this is a Windows path; it must be a path of this system, such as /var/lib/troupe")
	}
	return filepath.Abs(text)
}

// place is the value of a key that names one part of the store. It sets
// nothing, and must say where that part is anyway.
func place(dataDir *string, part string) value {
	actual := func() string { return filepath.Join(*dataDir, part) }
	check := func(text string, roots []string) error {
		if slices.ContainsFunc(roots, func(root string) bool { return samePath(text, root+"/"+part) }) {
			return nil
		}
		return fmt.Errorf("not supported: Troupe keeps this at %q; remove the key, and either set storePathRootDir or make that place a symlink or a mount", actual())
	}
	return value{isPath: true, parse: ignore, print: actual, checkPlace: check}
}

// dLedgerPlace refuses a storePathDLedgerCommitLog outside the data folder, which
// is meant to put the log on another volume than Troupe would use.
func dLedgerPlace() value {
	check := func(text string, roots []string) error {
		if slices.ContainsFunc(roots, func(root string) bool { return isWithin(text, root) }) {
			return nil
		}
		return fmt.Errorf("not supported: %s", noOtherLogs)
	}
	return value{isPath: true, parse: ignore, print: func() string { return "" }, checkPlace: check}
}

func ignore(string) error { return nil }

// checkPlaces holds the keys that name parts of the store to the data folder.
func (l *loader) checkPlaces() error {
	roots := []string{l.settings.DataDir}
	for _, root := range l.given["storePathRootDir"] {
		if root.value != "" {
			roots = append(roots, root.value)
		}
	}
	var problems []error
	for _, k := range l.keys {
		if e, _ := l.winner(k.name); e.value != "" && k.value.checkPlace != nil && k.serves(l.settings.Role) {
			if err := k.value.checkPlace(e.value, roots); err != nil {
				problems = append(problems, k.refuse(e, err))
			}
		}
	}
	return errors.Join(problems...)
}

func isWithin(path, dir string) bool {
	path, pathErr := filepath.Abs(path)
	dir, dirErr := filepath.Abs(dir)
	relative, err := filepath.Rel(dir, path)
	return pathErr == nil && dirErr == nil && err == nil && filepath.IsLocal(relative)
}

func samePath(a, b string) bool {
	a, errA := filepath.Abs(strings.ReplaceAll(a, `\`, "/"))
	b, errB := filepath.Abs(strings.ReplaceAll(b, `\`, "/"))
	if errA != nil || errB != nil {
		return false
	}
	if a == b {
		return true
	}
	fileA, errA := os.Stat(a)
	fileB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(fileA, fileB)
}

// checkImageFolder refuses a file that names another data folder than the image's, if that one
// has data: the node would come up empty. A flag or a variable is taken as a decision to move.
func (l *loader) checkImageFolder() error {
	const name = "storePathRootDir"
	image, inImage := l.imageDefaults[name]
	named, _ := l.winner(name)
	if !inImage || !named.fromFile() || samePath(image.value, l.settings.DataDir) {
		return nil
	}
	used, err := holdsData(image.value)
	if err != nil {
		return l.refuse(name, fmt.Errorf("cannot tell whether the image's folder holds a store: %w", err))
	}
	if !used {
		return nil
	}
	return l.refuse(name, fmt.Errorf("the image's folder %s already holds a store, which this would leave behind; "+
		"remove the key to go on with that store, move the store to %s, or give the folder with --data to do without it", image.value, l.settings.DataDir))
}

// holdsData reports whether a broker or a name server has stored anything in a data folder.
func holdsData(dir string) (bool, error) {
	for _, name := range []string{"state", "commitlog", filepath.Join("namesrv", "kvConfig.json")} {
		path := filepath.Join(dir, name)
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return false, err
		}
		if !info.IsDir() {
			return true, nil
		}
		entries, err := os.ReadDir(path)
		if err != nil || len(entries) > 0 {
			return len(entries) > 0, err
		}
	}
	return false, nil
}
