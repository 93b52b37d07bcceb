package task

import (
	"fmt"
	"strings"

	"kvlab/engine/experiment"
)

// tracking passes a value down a chain of variables and asks for all that hold it,
// after one short solved example. With one chain, that is every variable outside the example.
func tracking(d *draw) Item {
	const ask, answer = "List the names of all variables that are equal to %s.", "The names of the variables equal to %s are"
	value, names, lines := d.chain(3)
	example := strings.Join(d.scatter(lines, []string{prose(d.Rand), prose(d.Rand)}), " ") +
		fmt.Sprintf("\n"+ask+"\n"+answer+" %s.\n\n", value, value, strings.Join(names, ", "))
	text := d.filler()
	for range d.Chains {
		value, names, lines = d.chain(d.Hops)
		text = d.scatter(lines, text)
	}
	return Item{
		Input: experiment.Spec{
			Context: example + strings.Join(text, " "), Question: fmt.Sprintf(ask, value), Prefix: fmt.Sprintf(answer, value),
			MaxTokens: 8 + 6*len(names),
		},
		References: [][]string{names},
		Scorer:     "contains_all",
	}
}

func (d *draw) chain(hops int) (value string, names, lines []string) {
	value = d.number()
	for source := value; len(names) <= hops; source = names[len(names)-1] {
		// Two syllables make too few names for the longest chains.
		names = append(names, d.fresh(func() string { return strings.ToUpper(madeUp(d.Rand, 2+len(d.used)/2000)) }))
		lines = append(lines, fmt.Sprintf("Variable %s = %s.", names[len(names)-1], source))
	}
	return value, names, lines
}
