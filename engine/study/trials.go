package study

import (
	"cmp"
	"fmt"

	"kvlab/engine/study/internal/words"
)

// trial is the items that count as one: the requests of a conversation, and rows that
// repeat an input. Either tie joins two items, so ties may form a chain.
type trial struct {
	// name and split come from the first item, so that further items move none.
	name, split string
	// items counts them. It is 0 for a trial that became part of another.
	items int32
	// runs says that the study runs its split.
	runs bool
}

// trials sorts items into trials as they stream by.
type trials struct {
	all []trial
	// joined[i] is an earlier trial of which trial i turned out to be part, or i itself.
	joined  []int32
	byInput map[uint64]int32
	byGroup map[string]int32
	// repeats counts the items whose input came before. bridge is the first of them that joined two groups.
	repeats int
	bridge  string
	// continued counts the items with no group that continue an earlier one's chat.
	continued int
}

func newTrials() *trials { return &trials{byInput: map[uint64]int32{}, byGroup: map[string]int32{}} }

func (t *trials) root(i int32) int32 {
	for t.joined[i] != i {
		t.joined[i] = t.joined[t.joined[i]]
		i = t.joined[i]
	}
	return i
}

func (t *trials) add(it *item, spec Spec) {
	sameInput, repeated := t.byInput[it.wording]
	sameGroup, grouped := t.conversationOf(it)
	var index int32
	switch {
	case repeated && grouped:
		index = t.join(sameInput, sameGroup)
	case repeated:
		index = t.root(sameInput)
	case grouped:
		index = t.root(sameGroup)
	default:
		index = int32(len(t.all))
		split := spec.Split.of(cmp.Or(it.Group, it.ID))
		name := it.id
		if it.Group != "" {
			name = "group " + it.Group
		}
		t.all = append(t.all, trial{name: name, split: split, runs: spec.runs(split)})
		t.joined = append(t.joined, index)
	}
	if repeated {
		t.repeats++
	}
	if repeated && it.Group != "" && t.all[index].name != "group "+it.Group {
		t.bridge = cmp.Or(t.bridge, it.id)
	}
	t.all[index].items++
	t.byInput[it.wording] = index
	if it.Group != "" {
		t.byGroup[it.Group] = index
	}
}

// conversationOf finds the trial of an item's group. A chat with no group belongs with
// the earlier row that it continues.
func (t *trials) conversationOf(it *item) (index int32, found bool) {
	earlier, hasReply := it.Earlier()
	if it.Group != "" || !hasReply {
		index, found = t.byGroup[it.Group]
		return index, found
	}
	index, found = t.byInput[wordingOf(earlier)]
	if found {
		t.continued++
	}
	return index, found
}

// join makes the later of two trials part of the earlier, which it returns.
func (t *trials) join(a, b int32) int32 {
	first, second := min(t.root(a), t.root(b)), max(t.root(a), t.root(b))
	if first != second {
		t.all[first].items += t.all[second].items
		t.joined[second] = first
	}
	return first
}

// finish points each input at its whole trial, after which find only reads.
func (t *trials) finish() {
	for input, index := range t.byInput {
		t.byInput[input] = t.root(index)
	}
	for i := range t.all {
		if t.joined[i] != int32(i) {
			t.all[i].items = 0
		}
	}
	t.byGroup, t.joined = nil, nil
}

// find returns nil for an input that add never saw.
func (t *trials) find(wording uint64) *trial {
	if index, known := t.byInput[wording]; known {
		return &t.all[index]
	}
	return nil
}

// notes tell of the ties that no column stated.
func (t *trials) notes() (notes []string) {
	if t.continued > 0 {
		notes = append(notes, fmt.Sprintf("The chat of %s continues an earlier one, and is one trial with it", words.Plural(t.continued, "item")))
	}
	if t.repeats == 0 {
		return notes
	}
	note := fmt.Sprintf("The input of %s came before, in the same task or another; repeats of an input are one trial", words.Plural(t.repeats, "item"))
	if t.bridge != "" {
		note += fmt.Sprintf(". So are conversations that share one, as that of %s does; if it is only a common opening, remove those rows", t.bridge)
	}
	return append(notes, note)
}
