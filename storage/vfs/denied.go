package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
)

// deniedError is a refusal of access that has its remedy.
type deniedError struct {
	cause  error
	remedy string
}

func (e *deniedError) Error() string { return fmt.Sprintf("%v; %s", e.cause, e.remedy) }
func (e *deniedError) Unwrap() error { return e.cause }

// ExplainDenied adds this process's user, and the command that gives it access, to an error that comes from
// the permissions of a folder of Troupe's own, or of anything in it. It leaves any other as it is.
func ExplainDenied(err error, folder string) error { return explainDenied(err, folder, true) }

// ExplainDeniedIn is ExplainDenied for a folder that has others' files too, and that Troupe only adds to.
func ExplainDeniedIn(err error, folder string) error { return explainDenied(err, folder, false) }

func explainDenied(err error, folder string, whole bool) error {
	if _, explained := errors.AsType[*deniedError](err); explained || !errors.Is(err, fs.ErrPermission) {
		return err
	}
	path := folder
	if refused, ok := errors.AsType[*fs.PathError](err); ok {
		path = refused.Path
	} else if refused, ok := errors.AsType[*os.LinkError](err); ok {
		path = refused.New
	}
	return &deniedError{err, accessRemedy(folder, path, whole)}
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellQuote makes a path one word of a POSIX shell.
func shellQuote(path string) string {
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
