package engine

import (
	"fmt"
	"runtime/debug"
)

// recoverAs, when deferred, turns a panic into an error.
func recoverAs(err *error) {
	switch cause := recover().(type) {
	case nil:
	case interface{ Stack() []byte }: // from a thread of the back end
		*err = &panicError{cause, cause.Stack()}
	default:
		*err = &panicError{cause, debug.Stack()}
	}
}

type panicError struct {
	cause any
	stack []byte
}

func (e *panicError) Error() string { return fmt.Sprintf("internal error: %v", e.cause) }

// Stack is for logs; the message may be shown to clients.
func (e *panicError) Stack() []byte { return e.stack }
