package task

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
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
	"ruler":        ruler,
	"longbench":    longBench,
	"longbench_v2": longBenchV2,
}

// chooseFormat knows a benchmark by its first rows, unless the task says what the file is.
func (s Spec) chooseFormat(sample []table.Row) format {
	has := func(columns ...string) bool {
		return len(sample) > 0 && !slices.ContainsFunc(columns, func(c string) bool { return !slices.Contains(sample[0].Columns, c) })
	}
	share := func(column string, test func(text string) bool) float64 {
		count := 0
		for _, row := range sample {
			if cell, _ := row.Get(column); test(cell.Text) {
				count++
			}
		}
		return float64(count) / float64(len(sample))
	}
	isBoxed := func(text string) bool { return score.Boxed(text) != "" }
	asksMaths := (has("problem") || has("question")) && !has("choices") && !has("options")
	kind := "file"
	switch {
	case has("context", "question", "choice_a", "choice_d"):
		kind = "longbench_v2"
	case has("context", "input", "answers", "dataset", "all_classes"):
		kind = "longbench"
	case has("input", "outputs") && !s.given("answer") || has("context", "question", "answer_prefix", "answer", "task", "max_new_tokens"):
		kind = "ruler"
	case has("question") && share("answer", func(text string) bool { return strings.Contains(text, "\n#### ") }) > 0:
		kind = kindGSM8K
	case asksMaths && share("solution", isBoxed)+share("answer", isBoxed) > 0:
		kind = "math"
	case asksMaths && (has("problem") || has("solution")) && share("answer", isMaths) > 0.5:
		kind = "math"
	}
	return formats[cmp.Or(s.kind(), kind)]
}

var twoWords = regexp.MustCompile(`\pL{3} \pL{2}|\pL{2} \pL{3}`)

// isMaths tells a number or a formula from prose.
func isMaths(answer string) bool {
	return strings.Contains(answer, `\`) || strings.ContainsAny(answer, "0123456789") && !twoWords.MatchString(answer)
}

// ownFormat reads a user's file: a chat, or a prompt, or a context with a question.
func ownFormat(r *record, it *Item) {
	if logged, isChatRow := r.chatCell(); isChatRow {
		r.chat(it, logged)
	} else {
		answers, after := r.answers(r.part("answer")), ""
		if options := r.options(answers); len(options) > 0 {
			after, answers = r.choices(options, answers)
			after, it.Scorer = after+"\nAnswer with the letter of the right choice.", "choice"
		}
		r.ask(it, after)
		it.setAnswers(answers)
	}
	it.Scorer = cmp.Or(it.Scorer, "contains")
	if len(it.References) == 0 {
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
	switch system := r.system(); {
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
		input, _ := r.get("input")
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
	solution, _ := r.get("solution")
	answers := r.answers(r.part("answer"))
	for i, answer := range answers {
		answers[i] = cmp.Or(score.Boxed(answer), answer)
	}
	if box := score.Boxed(solution.Text); len(answers) == 0 && box != "" {
		answers = []string{box}
	}
	it.setAnswers(answers)
	it.Scorer, it.Input.MaxTokens = "boxed", 1024
}

// ruler reads the files of RULER (arXiv 2404.06654). Its tasks want all of their
// answers, but for those of question answering, where any one will do.
func ruler(r *record, it *Item) {
	r.ask(it, "")
	answers, found := r.get("outputs")
	if !found || r.given("answer") {
		answers = r.part("answer")
	}
	if outputs, isList := answers.List(); isList {
		it.setAnswers(texts(outputs))
	} else {
		it.setAnswers(r.answers(answers))
	}
	name, _ := r.get("task")
	it.Scorer, it.Input.MaxTokens = "ruler", 128
	if strings.HasPrefix(name.Text, "qa") || rulerQuestions.MatchString(r.File) || strings.Contains(it.Text(), "based on the given documents") {
		it.Scorer = "ruler_qa"
	}
	limit, _ := r.get("max_new_tokens")
	if tokens, err := strconv.Atoi(limit.Key()); err == nil {
		it.Input.MaxTokens = tokens
	}
}

// rulerQuestions matches the folders and files in which RULER keeps its question answering.
var rulerQuestions = regexp.MustCompile(`(?:^|[/\\])qa_\d`)
