package task

import (
	"cmp"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/table"
)

const kindGSM8K = "gsm8k"

// format fills in an item from a row.
type format func(r *record, it *Item)

var formats = map[string]format{
	"file":         ownFormat,
	kindGSM8K:      gsm8k,
	"math":         boxedMaths,
	"longbench":    longBench,
	"longbench_v2": longBenchV2,
}

// chooseFormat knows a benchmark by its first row, unless the task says what the file is.
func (s Spec) chooseFormat(row table.Row) format {
	has := func(columns ...string) bool {
		return !slices.ContainsFunc(columns, func(c string) bool { return !slices.Contains(row.Columns, c) })
	}
	answer, _ := row.Get("answer")
	solution, _ := row.Get("solution")
	kind := "file"
	switch {
	case has("context", "question", "choice_a", "choice_d"):
		kind = "longbench_v2"
	case has("context", "input", "answers", "dataset", "all_classes"):
		kind = "longbench"
	case has("problem") && score.Boxed(solution.Text) != "":
		kind = "math"
	case has("question") && strings.Contains(answer.Text, "\n#### "):
		kind = kindGSM8K
	}
	return formats[cmp.Or(s.kind(), kind)]
}

// ownFormat reads a user's file: a chat, or a prompt, or a context with a question.
func ownFormat(r *record, it *Item) {
	hasChat := !r.part("messages").Empty() || !r.part("turns").Empty()
	if hasChat && !r.given("prompt") && !r.given("question") {
		r.chat(it)
	} else {
		answers, after := r.answers(r.part("answer")), ""
		if cell := r.part("choices"); !cell.Empty() {
			options, ok := cell.List()
			if !ok {
				r.failf(`choices must be a JSON list, such as ["red", "green"]`)
			}
			after, answers = r.choices(texts(options), answers)
			after, it.Scorer = after+"\nAnswer with the letter of the right choice.", "choice"
		}
		r.ask(it, after)
		it.setAnswers(answers)
	}
	if it.Scorer = cmp.Or(it.Scorer, "contains"); len(it.References) == 0 {
		it.Scorer = "agreement"
	}
}

func (it *Item) setAnswers(answers []string) {
	if len(answers) > 0 {
		it.References = [][]string{answers}
	}
}

// ask sets the input from the row's prompt, context and question. The format's own
// words go after them, unless the task has a template in their place.
func (r *record) ask(it *Item, after string) {
	context, question := r.contextAndQuestion()
	if (r.templated("question") || r.templated("prompt")) && it.Scorer != "choice" {
		after = ""
	}
	if question == "" && (after == "" || context == "") {
		r.failf("the row has no prompt, question or messages; fill it in, or name its column with columns: {prompt: NAME}. The columns are %.300s",
			strings.Join(r.row.Columns, ", "))
	}
	switch system := r.text("system"); {
	case system != "" && context != "" && !r.seen():
		// Only context and question can be told apart, and they share one message.
		it.Input.Context, it.Input.Question = system+"\n\n"+context, question+after
	case system != "":
		user := strings.TrimPrefix(context+"\n\n"+question+after, "\n\n")
		it.Input.Messages = []experiment.Message{{Role: "system", Content: system}, {Role: "user", Content: user}}
	case context != "":
		it.Input.Context, it.Input.Question = context, strings.TrimLeft(question+after, "\n")
	default:
		it.Input.Prompt = question + after
	}
	it.Input.Tools = r.tools()
}

// contextAndQuestion lets a prompt stand for the question. A row with both has the
// prompt as the whole of its input, unless the task says which is meant.
func (r *record) contextAndQuestion() (context, question string) {
	context, question, prompt := r.text("context"), r.text("question"), r.text("prompt")
	if _, alpaca := r.row.Get("instruction"); alpaca && context == "" && !r.given("context") && !r.given("question") && !r.claimed("input") {
		// Beside an instruction, input is what it works on.
		input, _ := r.row.Get("input")
		context = input.Text
	}
	switch {
	case r.given("question") || prompt == "" && !r.given("prompt"):
		return context, question
	case r.given("context") || question == "" && !r.templated("prompt"):
		return context, prompt
	}
	return "", prompt
}

func (r *record) templated(part string) bool {
	_, ok := lookup(r.Template, part)
	return ok
}

// gsm8k reads grade-school maths (arXiv 2110.14168), whose answers end in "#### N".
func gsm8k(r *record, it *Item) {
	r.ask(it, "\nWork step by step, and end with the answer as a number.")
	worked := r.text("answer")
	if i := strings.LastIndex(worked, "####"); i >= 0 {
		worked = worked[i+len("####"):]
	}
	it.setAnswers(texts([]table.Cell{{Text: strings.TrimSpace(worked)}}))
	it.Scorer, it.Input.MaxTokens = "number", 320
}

// boxedMaths reads MATH and its like: an answer, or a solution with the answer in a box.
func boxedMaths(r *record, it *Item) {
	r.ask(it, "\nWork step by step, and put the final answer in \\boxed{}.")
	solution, _ := r.row.Get("solution")
	answer := r.text("answer")
	it.setAnswers(texts([]table.Cell{{Text: cmp.Or(score.Boxed(answer), answer, score.Boxed(solution.Text))}}))
	it.Scorer, it.Input.MaxTokens = "boxed", 1024
}
