// Package task only declares the type behind study.Task. Tools that check an API know
// an aliased type by the path of its package, so this path is part of kvlab's API.
// The work is done in internal/eval/task.
package task

import (
	"iter"

	"kvlab/internal/eval/task"
)

// Spec describes a task. In a file it may also be a bare kind or a bare path.
type Spec task.Spec

// UnmarshalJSON reads a mapping, a kind or a path.
func (s *Spec) UnmarshalJSON(data []byte) error { return (*task.Spec)(s).UnmarshalJSON(data) }

// Label is the task's name: its own, else its kind, else its file's.
func (s Spec) Label() string { return task.Spec(s).Label() }

// Check reports all that is wrong with the spec and needs no file or model to see.
func (s Spec) Check() error { return task.Spec(s).Check() }

// Read streams the items, afresh each time that it is ranged over.
func (s Spec) Read(env task.Env) iter.Seq2[task.Item, error] { return task.Spec(s).Read(env) }
