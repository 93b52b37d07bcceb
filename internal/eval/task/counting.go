package task

import (
	"fmt"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// commonWords asks for the words that a numbered list has far more often than the rest.
func commonWords(d *draw) Item {
	const rareCopies = 2
	vocabulary := shuffled(d.Rand, nouns)
	common, rare := vocabulary[:d.Queries], vocabulary[d.Queries:]
	// The common words stay about a third of a long list, so no part of it is idle.
	words := slices.Repeat(common, max(3*rareCopies, d.fill/(2*d.Queries)))
	for i := range (d.fill + 1) / rareCopies {
		word := madeUp(d.padding, 4)
		for d.used[word] {
			word = madeUp(d.padding, 4)
		}
		d.used[word] = true
		if i < len(rare) {
			word = rare[i]
		}
		words = append(words, slices.Repeat([]string{word}, rareCopies)...)
	}
	words = shuffled(d.padding, words)
	for i, word := range words {
		words[i] = fmt.Sprintf("%d. %s", i+1, word)
	}
	return countingItem("A few words come up again and again in this list.\n\n"+strings.Join(words, " "), common)
}

// frequentWords draws made-up words by Zipf's law and asks for the most frequent. The
// first rank is noise, written as dots.
func frequentWords(d *draw) Item {
	ranked := []string{"..."}
	next := func() { ranked = append(ranked, d.fresh(func() string { return madeUp(d.Rand, 3) })) }
	var words []string
	for rank := 1; rank <= d.Queries+2 || d.fill/(rank*rank) > 0; rank++ {
		// The added term keeps the ranks asked for apart in a short text too.
		copies := d.fill/(rank*rank) + 2*max(0, d.Queries+2-rank)
		words = append(words, slices.Repeat(ranked[rank-1:rank], max(1, copies))...)
		next()
	}
	text := strings.Join(shuffled(d.padding, words), " ")
	return countingItem("Count the made-up words in this text, and ignore the dots.\n\n"+text, ranked[1:d.Queries+1])
}

func countingItem(context string, answers []string) Item {
	subject := fmt.Sprintf("%d most frequent words are", len(answers))
	question := fmt.Sprintf("Which %d words are the most frequent?", len(answers))
	if len(answers) == 1 {
		subject, question = "most frequent word is", "Which word is the most frequent?"
	}
	return Item{
		Input:      experiment.Spec{Context: context, Question: question, Prefix: "The " + subject, MaxTokens: 6 + 6*len(answers)},
		References: [][]string{answers},
		Scorer:     "contains_all",
	}
}
