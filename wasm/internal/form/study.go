package form

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kvlab/engine/experiment"
)

// Tasks is the key of a study's tasks, and Tune the key that makes it a tuning.
const (
	Tasks = "tasks"
	Tune  = "tune"
)

// mappingOf takes anything but a mapping for an empty one.
func mappingOf(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		unaliased := *n.Alias
		unaliased.Anchor = ""
		n = &unaliased
	}
	if n == nil || n.Kind != yaml.MappingNode {
		return &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	}
	return n
}

func nilIfEmpty(mapping *yaml.Node) *yaml.Node {
	if len(mapping.Content) == 0 {
		return nil
	}
	return mapping
}

// Inner is Text for a key of the mapping under another, as risk under limits.
func (f *Form) Inner(outer, key string) string {
	return show(child(mappingOf(child(f.root, outer)), key))
}

// SetInner is SetValue for such a key. The outer key stays, as tune must.
func (f *Form) SetInner(outer, key, value string) string {
	return f.set(outer, with(mappingOf(child(f.root, outer)), key, valueNode(value)))
}

// Task is one item of the key tasks, whether it is written as a mapping, a kind or a path.
type Task struct{ mapping *yaml.Node }

// Text is Form.Text for a key of the task.
func (t Task) Text(key string) string { return show(child(t.mapping, key)) }

// Column returns the column that the task gives to a part, or "".
func (t Task) Column(part string) string {
	return show(child(mappingOf(child(t.mapping, "columns")), part))
}

// YAML is the task alone.
func (t Task) YAML() string { return encode(t.mapping) }

// Tasks returns the tasks in their order.
func (f *Form) Tasks() []Task {
	var tasks []Task
	for _, item := range items(child(f.root, Tasks)) {
		mapping := mappingOf(item)
		if item.Kind == yaml.ScalarNode && strings.ContainsAny(item.Value, `./\`) {
			mapping = with(mapping, "file", textNode(item.Value))
		} else if item.Kind == yaml.ScalarNode {
			mapping = with(mapping, "kind", textNode(item.Value))
		}
		tasks = append(tasks, Task{mapping})
	}
	return tasks
}

// SetTask returns the source with a key of task i set as by SetValue.
func (f *Form) SetTask(i int, key, value string) string {
	return f.changeTask(i, func(task *yaml.Node) *yaml.Node { return with(task, key, valueNode(value)) })
}

// SetColumn returns the source with a column given to a part of task i. "" leaves the part to the columns' names.
func (f *Form) SetColumn(i int, part, column string) string {
	return f.changeTask(i, func(task *yaml.Node) *yaml.Node {
		return with(task, "columns", nilIfEmpty(with(mappingOf(child(task, "columns")), part, textNode(column))))
	})
}

func (f *Form) changeTask(i int, change func(*yaml.Node) *yaml.Node) string {
	list := items(child(f.root, Tasks))
	if i >= len(list) {
		return f.source
	}
	list[i] = change(f.Tasks()[i].mapping)
	return f.setTasks(list)
}

// AddTask returns the source with one more task, which has one key.
func (f *Form) AddTask(key, value string) string {
	return f.setTasks(append(items(child(f.root, Tasks)), with(mappingOf(nil), key, textNode(value))))
}

// RemoveTask returns the source without task i.
func (f *Form) RemoveTask(i int) string {
	list := items(child(f.root, Tasks))
	if i >= len(list) {
		return f.source
	}
	return f.setTasks(slices.Delete(list, i, i+1))
}

func (f *Form) setTasks(list []*yaml.Node) string {
	return f.set(Tasks, &yaml.Node{Kind: yaml.SequenceNode, Content: list})
}

// Then applies one change after another, each to the form of the last one's source.
func (f *Form) Then(changes ...func(*Form) string) string {
	for _, change := range changes {
		if next, err := Parse(change(f)); err == nil {
			f = next
		}
	}
	return f.source
}

// AsStudyOf returns a tuning's source as a study of the policy that it found.
func (f *Form) AsStudyOf(winner experiment.Policy) string {
	var changes []func(*Form) string
	for _, key := range []string{Tune, "policy", "policies", "budget", "budgets"} {
		changes = append(changes, func(f *Form) string { return f.set(key, nil) })
	}
	return f.Then(append(changes, func(f *Form) string { return f.AddPolicies(winner) })...)
}
