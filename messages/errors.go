package messages

import (
	"errors"
	"fmt"
	"strings"
)

// Errorf makes an answer that refuses a request.
func Errorf(code Error_Code, format string, args ...any) *Error {
	return &Error{Code: code, Text: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// AsError returns the *Error in err's chain, or else err as an internal error.
func AsError(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return Errorf(Error_INTERNAL, "%v", err)
}

func (e *Error) Error() string { return e.GetText() }
