package task

import "kvlab/internal/eval/table"

// FirstRow gives the first sound row of the task's file, or an empty one. It does so
// also where the task knows none of the columns, so that a user can be asked to name them.
func (s Spec) FirstRow(env Env) table.Row {
	row := s.firstRow(env, s.expectedColumns())
	if row.Columns == nil {
		row = s.firstRow(env, nil)
	}
	return row
}

func (s Spec) firstRow(env Env, expected []string) table.Row {
	file, err := s.open(env)
	if err != nil {
		return table.Row{}
	}
	defer func() { _ = file.Close() }() // it was only read
	for row, err := range table.Read(file, table.Options{Expect: expected}) {
		if err == nil {
			return row
		}
	}
	return table.Row{}
}
