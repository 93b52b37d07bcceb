package task

import (
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/table"
)

// longBenchSet has a data set's metric and generation limit, which are LongBench's
// (arXiv 2308.14508), and its instruction, which is in our own words.
type longBenchSet struct {
	scorer    score.Spec
	maxTokens int
	after     string
	// raw sets are examples or code to continue, with no chat template.
	raw bool
}

const (
	briefly   = "\nAnswer from the text above, in as few words as you can."
	summarise = "\nWrite a summary of the text above."
)

var longBenchSets = map[string]longBenchSet{
	"narrativeqa":          {"longbench_f1", 128, briefly, false},
	"qasper":               {"longbench_f1", 128, briefly + ` If it does not say, write "unanswerable".`, false},
	"multifieldqa_en":      {"longbench_f1", 64, briefly, false},
	"multifieldqa_zh":      {"longbench_f1", 64, "\n请根据上文简短作答。", false},
	"hotpotqa":             {"longbench_f1", 32, briefly, false},
	"2wikimqa":             {"longbench_f1", 32, briefly, false},
	"musique":              {"longbench_f1", 32, briefly, false},
	"triviaqa":             {"longbench_f1_line", 32, "", true},
	"gov_report":           {"longbench_rouge", 512, summarise, false},
	"qmsum":                {"longbench_rouge", 512, "\nAnswer from the meeting above, in a few sentences.", false},
	"multi_news":           {"longbench_rouge", 512, summarise, false},
	"vcsum":                {"longbench_rouge", 512, "\n请总结上面的会议。", false},
	"dureader":             {"longbench_rouge", 128, "\n请根据上文作答。", false},
	"samsum":               {"longbench_rouge_line", 128, "", true},
	"trec":                 {"longbench_class", 64, "", true},
	"lsht":                 {"longbench_class", 64, "", true},
	"passage_count":        {"longbench_number", 32, "\nSome paragraphs above are repeats. How many different ones are there? Give only the number.", false},
	"passage_retrieval_en": {"longbench_number", 32, "\nWhich paragraph above does this summarise? Answer as \"Paragraph N\".", false},
	"passage_retrieval_zh": {"longbench_number", 32, "\n这段摘要来自上文哪个段落？请按“段落N”作答。", false},
	"lcc":                  {"longbench_code", 64, "", true},
	"repobench_p":          {"longbench_code", 64, "", true},
}

func longBench(r *record, it *Item) {
	name := strings.TrimSuffix(table.Name(r.column("dataset").Text), "_e")
	set, ok := longBenchSets[name]
	if !ok {
		r.failf("%v", experiment.Unknown("LongBench dataset", name, slices.Sorted(maps.Keys(longBenchSets))))
	}
	if set.raw && r.text("question") == "" && !r.templated("prompt") {
		it.Input.Prompt = r.text("context")
	} else {
		r.ask(it, set.after)
	}
	if set.raw && it.Input.Context != "" && !strings.HasSuffix(it.Input.Context, "\n") {
		it.Input.Context += "\n"
	}
	if set.scorer == "longbench_class" {
		classes, _ := r.column("all_classes").List()
		it.Classes = texts(classes)
		if len(it.Classes) == 0 {
			r.failf("%s needs all_classes, a list of labels; fill it in", name)
		}
	}
	it.setAnswers(r.answers(r.part("answer")))
	it.Scorer, it.Input.MaxTokens, it.Input.Raw = set.scorer, set.maxTokens, set.raw
	it.tag("dataset", strings.Clone(name))
}

// longBenchV2 reads the multiple-choice questions of arXiv 2412.15204.
func longBenchV2(r *record, it *Item) {
	var options []string
	for _, letter := range "abcd" {
		options = append(options, r.column("choice_"+string(letter)).Text)
	}
	after, letters := r.choices(options, r.answers(r.part("answer")))
	r.ask(it, after+"\nReply in the form \"The correct answer is (X)\", with the letter in place of X.")
	it.setAnswers(letters)
	it.Scorer, it.Input.MaxTokens = "longbench_v2", 128
	for _, column := range []string{"domain", "difficulty"} {
		if cell, ok := r.row.Get(column); ok {
			it.tag(column, strings.Clone(cell.Text))
		}
	}
}
