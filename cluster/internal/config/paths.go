package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"unicode"
)

var windowsPath = regexp.MustCompile(`^[A-Za-z]:[/\\]|\\`)

// path makes its text absolute. Empty text leaves the default.
func path(field func(*Settings) *string) value {
	return value{
		isPath: true,
		parse: func(s *Settings, text string) error {
			switch {
			case text == "":
				return nil
			case strings.ContainsFunc(text, unicode.IsControl):
				return errors.New("must be a path without control characters")
			case runtime.GOOS != "windows" && windowsPath.MatchString(text):
				return errors.New("this is a Windows path; it must be a path of this system, such as /var/lib/troupe")
			}
			absolute, err := filepath.Abs(text)
			if err != nil {
				return err
			}
			*field(s) = absolute
			return nil
		},
		print: func(s *Settings) string { return *field(s) },
	}
}

// place is the value of a key that names one part of the store. It sets
// nothing: checkPlace holds it to where that part is anyway.
func place(name string) value {
	return value{
		isPath: true,
		place:  name,
		parse:  func(*Settings, string) error { return nil },
		print:  func(s *Settings) string { return filepath.Join(s.DataDir, name) },
	}
}

// checkPlace accepts text if it is the part's place under the data folder, or
// under one of the roots that were given and then overridden.
func checkPlace(text, part, dataDir string, roots []entry) error {
	actual := filepath.Join(dataDir, part)
	if text == "" || samePath(text, actual) {
		return nil
	}
	for _, root := range roots {
		if root.value != "" && samePath(text, root.value+"/"+part) {
			return nil
		}
	}
	return fmt.Errorf("not supported: Troupe keeps this at %q; remove the key, and either set storePathRootDir or make that place a symlink or a mount", actual)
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
