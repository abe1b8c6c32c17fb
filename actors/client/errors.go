package client

import (
	"errors"
	"fmt"

	"github.com/troupemq/troupe/messages"
)

// The kinds of error, for errors.Is.
var (
	// ErrClosed means that the Client or Reader is closed.
	ErrClosed = errors.New("troupe: closed")
	// ErrInvalid means that a name, message, filter or option is wrong. Trying again will not help.
	ErrInvalid = errors.New("troupe: invalid")
	// ErrNoTopic means that the topic does not exist, and no broker creates topics on demand.
	ErrNoTopic = errors.New("troupe: no such topic")
	// ErrNotFound means that the message, the undecided transaction or the requester is not there.
	ErrNotFound = errors.New("troupe: not found")
	// ErrDenied means that the broker does not allow it.
	ErrDenied = errors.New("troupe: not allowed")
	// ErrUnavailable means that no server could do it in time. It may work later.
	ErrUnavailable = errors.New("troupe: unavailable")
	// ErrMasterOnly means that a SYNC_MASTER has stored the message, and will deliver it, but
	// no slave has confirmed a copy. It comes with a Receipt, and sending again makes a duplicate.
	ErrMasterOnly = errors.New("troupe: stored on the master only")
)

// errUncertain is an ErrUnavailable after which the request may have taken effect.
var errUncertain = fmt.Errorf("%w", ErrUnavailable)

// SendError is the error of every send that fails.
type SendError struct {
	// MaybeStored is false if the message is certainly not stored. If it is true,
	// sending the message again may store it twice.
	MaybeStored bool
	Err         error
}

func (e *SendError) Error() string {
	if errors.Is(e.Err, ErrMasterOnly) {
		return e.Err.Error()
	}
	if e.MaybeStored {
		return e.Err.Error() + " (the message may have been stored)"
	}
	return e.Err.Error() + " (the message was not stored)"
}

func (e *SendError) Unwrap() error { return e.Err }

// publicError gives a server's refusal its kind. Other errors pass unchanged.
func publicError(err error) error {
	refusal, ok := errors.AsType[*messages.Error](err)
	if !ok {
		return err
	}
	kind := ErrUnavailable
	switch refusal.Code {
	case messages.Error_BAD_REQUEST, messages.Error_BAD_MESSAGE, messages.Error_BAD_FILTER:
		kind = ErrInvalid
	case messages.Error_NO_TOPIC:
		kind = ErrNoTopic
	case messages.Error_NOT_FOUND, messages.Error_OFFLINE:
		kind = ErrNotFound
	case messages.Error_UNCERTAIN, messages.Error_INTERNAL:
		kind = errUncertain
	case messages.Error_NO_PERMISSION, messages.Error_NO_GROUP:
		kind = ErrDenied
	case messages.Error_NOT_SUPPORTED:
		kind = errors.ErrUnsupported
	}
	return fmt.Errorf("%w: %s", kind, refusal.Text)
}

// shortfallError is nil if a send has all the copies that its broker promises.
func shortfallError(shortfall messages.Sent_Shortfall) error {
	switch shortfall {
	case messages.Sent_NONE:
		return nil
	case messages.Sent_NO_SLAVE:
		return fmt.Errorf("%w: no slave is in step", ErrMasterOnly)
	}
	return fmt.Errorf("%w: no slave has confirmed it in time", ErrMasterOnly)
}

// passing reports whether a refusal says nothing of the request itself.
func passing(refusal *messages.Error) bool {
	return refusal.Code == messages.Error_UNAVAILABLE || refusal.Code == messages.Error_UNCERTAIN || refusal.Code == messages.Error_INTERNAL
}
