package task

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

func withFile(t testing.TB, content string) Env {
	t.Helper()
	env := Env{Dir: t.TempDir()}
	if err := os.WriteFile(filepath.Join(env.Dir, "data"), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return env
}

const loggedChat = `{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"},` +
	` {"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}]}`

func TestFormats(t *testing.T) {
	for _, c := range []struct {
		name, settings, file string
		want                 []string // parts of the first item's JSON
	}{
		{"prompt", "", "ID,Prompt,Expected\nq1,Capital of Peru?,Lima\n",
			[]string{`"id":"q1"`, `"prompt":"Capital of Peru?"`, `[["Lima"]]`, `"scorer":"contains"`, `"question":"seen"`}},
		{"no answers", "", "prompt\nHello, you\n", []string{`"prompt":"Hello, you"`, `"scorer":"agreement"`}},
		{"passages", "", `{"context": ["One.", "Two."], "question": "Q?", "answers": {"text": ["a", "b"]}}`,
			[]string{`"context":"One.\n\nTwo.","question":"Q?"`, `[["a","b"]]`, `"question":"hidden"`}},
		{"system", "", `{"system": "Be brief.", "prompt": "Q?"}`, []string{`[{"role":"system","content":"Be brief."},{"role":"user","content":"Q?"}]`}},
		{"mapping", `columns: {prompt: Ticket Text, answer: meta.Team}, tags: lang`, `{"ticket text": "Help", "question": "no", "meta": {"team": "ops"}, "lang": "en"}`,
			[]string{`"prompt":"Help"`, `[["ops"]]`, `"lang":"en"`}},
		{"template", `template: {prompt: "{{ Context }} / {{b}} {x}", prefix: "So"}`, "context,b\n{{b}},2\n", []string{`"prompt":"{{b}} / 2 {x}"`, `"prefix":"So"`}},
		{"choices", "", `{"question": "Sky?", "choices": ["red", "blue"], "answer": 1}`, []string{`Sky?\n(A) red\n(B) blue\n`, `[["B"]]`, `"scorer":"choice"`}},
		{"decimal comma", "scorer: number", "prompt;answer\nHalf of 7?;3,5\n", []string{`[["3.5"]]`}},
		{"stated decimal comma", "decimal: comma", "prompt;answer\nQ;1.234,500\n", []string{`[["1234.500"]]`}},
		{"chat", "", loggedChat, []string{`{"role":"user","content":"2+2?"}],"max_tokens"`, `"scorer":"agreement"`}},
		{"chat against its log", "scorer: f1", loggedChat, []string{`[["4"]]`}},
		{"every turn", "turns: all, scorer: f1", loggedChat, []string{`"answer_turns":true`, `[["Hello"],["4"]]`}},
		{"turns", "", `{"turns": ["I am Ann.", "Who am I?"], "answer": "Ann"}`, []string{`[null,["Ann"]]`}},
		{"ShareGPT", "", `{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}]}`, []string{`"messages":[{"role":"user","content":"Hi"}]`}},
		{"chat in CSV", "", "messages,tools\n" + `"[{""role"": ""user"", ""content"": ""Hi""}]","[{""z"": 1, ""a"": 2}]"`, []string{`"content":"Hi"`, `"tools":[{"z":1,"a":2}]`}},
		{"lists from pandas", "", "messages,answers\n" + `"[{'role': 'user', 'content': ""It's\né"", 'name': None}]",['a' 'b\'s']`,
			[]string{`"content":"It's\né"`, `[["a","b's"]]`}},
		{"an interval in CSV", "", "prompt,answer\nq,\"[1, 2]\"", []string{`[["[1, 2]"]]`}},
		{"instruction", "", `{"instruction": "Translate.", "input": "Hallo", "output": "Hello"}`, []string{`"context":"Hallo","question":"Translate."`}},
		{"GSM8K", "", `{"question": "Pens?", "answer": "3*400=<<3*400=1200>>1200\n#### 1,200"}`, []string{`"prompt":"Pens?\nWork`, `[["1,200"]]`, `"scorer":"number"`}},
		{"MATH", "", `{"problem": "Half?", "solution": "It is $\\boxed{\\frac{1}{2}}$."}`, []string{`[["\\frac{1}{2}"]]`, `"scorer":"boxed"`}},
		{"LongBench", "", `{"input": "Who?", "context": "Ann did.", "answers": ["Ann"], "length": 2, "dataset": "hotpotqa_e", "all_classes": null, "_id": "x"}`,
			[]string{`"id":"x"`, `"context":"Ann did.","question":"Who?\n`, `"max_tokens":32`, `"scorer":"longbench_f1"`}},
		{"LongBench summary", "", `{"input": "", "context": "News.", "answers": ["N"], "dataset": "multi_news", "all_classes": null}`, []string{`"question":"Write a summary`}},
		{"LongBench code", "", `{"input": "", "context": "def f():\n", "answers": ["  pass"], "dataset": "lcc", "all_classes": null}`,
			[]string{`"prompt":"def f():\n","raw":true`, `[["  pass"]]`}},
		{"LongBench classes", "", `{"input": "Q: b\nType:", "context": "Q: a\nType: X", "answers": ["Y"], "dataset": "trec", "all_classes": ["X", "Y"]}`,
			[]string{`Type: X\n","question":"Q: b\nType:"`, `"classes":["X","Y"]`}},
		{"LongBench v2", "", `{"_id": "y", "length": "short", "question": "Q?", "choice_A": "a", "choice_B": "b", "choice_C": "c", "choice_D": "d", "answer": "C", "context": "T"}`,
			[]string{`(D) d\n`, `[["C"]]`, `"scorer":"longbench_v2"`}},
		{"truncate", "truncate: 8", "prompt\nfirst " + strings.Repeat("word ", 98) + "last", []string{`"prompt":"first word word word`, `word last"`, `"cut":"100"`}},
	} {
		items, err := readAll("{file: data, "+c.settings+"}", withFile(t, c.file))
		got, _ := json.Marshal(items)
		for _, part := range c.want {
			if err != nil || !strings.Contains(string(got), part) {
				t.Errorf("%s gives %s, %v; want %s in it", c.name, got, err, part)
			}
		}
	}
}

func TestSavedFormsGiveTheSameItems(t *testing.T) {
	want := mustRead(t, "{file: data}", withFile(t, `{"question": "Half of 7, é?", "answer": 3.5}`+"\n"+`{"question": "Two\nlines", "answer": "x"}`))
	for _, file := range []string{
		"\uFEFFMy questions;\r\n;\r\nQuestion;ANSWER\r\nHalf of 7, é?;3,5\r\n\r\n\"Two\r\nlines\";x\r\n",
		`[{"Answer": "3.5", "Question": "Half of 7, \u00e9?"}, {"answer": ["x"], "question": "Two\nlines"}]`,
	} {
		if got := mustRead(t, "{file: data}", withFile(t, file)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, want %+v", file, got, want)
		}
	}
}

func TestIDsAndIndexesThatBecameFloatsStayTheSame(t *testing.T) {
	const row = `{"id": 7%[1]s, "question": "Which?", "choices": ["a", "b"], "answer": 1%[1]s}`
	want := mustRead(t, "{file: data}", withFile(t, fmt.Sprintf(row, "")))
	if got := mustRead(t, "{file: data}", withFile(t, fmt.Sprintf(row, ".0"))); !reflect.DeepEqual(got, want) || got[0].ID != "7" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestBadRowsAreNamedByLine(t *testing.T) {
	for _, c := range [][3]string{
		{"", "id,prompt\n1,a\n1,b\n", `line 3: id "1" is that of line 2`},
		{"", "prompt,answer\na,1\n,2\nc,\n", "2 faults:\n  line 3: the row has no prompt"},
		{"", "prompt,answer\na,1\nb,\n", "line 3: the row has no answer"},
		{"", "prompt,answer\na,\nb,1\n", "line 3: the row has an answer, and line 2 has none"},
		{"scorer: exact", "prompt,gold\na,1\n", "line 2: the row has no answer"},
		{"scorer: number", "prompt,answer\na,many\n", `line 2: the answer "many" is not one number`},
		{"", "prompt;answer\na;1,234\n", "set decimal: comma"},
		{"columns: {answer: gold}", "prompt,golf\na,1\n", `did you mean "golf"`},
		{"", `{"messages": [{"content": "x"}]}`, "line 1: message 1: a message has no role"},
		{"", `{"turns": ["a", "b"], "answers": [1, 2, 3]}`, "2 replies and 3 answers"},
		{"", `{"question": "q", "choices": ["1", "0"], "answer": 0}`, "text or its index"},
		{"", `{"messages": [{"role": "customer", "content": "x"}]}`, `"customer"`},
		{"", "prompt\n", "no items"},
	} {
		if _, err := readAll("{file: data, "+c[0]+"}", withFile(t, c[1])); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q gives %v, want %q", c[1], err, c[2])
		}
	}
}

func TestSkippedRowsAreNoted(t *testing.T) {
	env, notes := withFile(t, "id,prompt\n1,a\n1,x\n2,b\n3,c\n"), ""
	env.Note = func(note string) { notes += note }
	if items := mustRead(t, "{file: data, bad_rows: skip, items: 2}", env); len(items) != 2 || items[1].Input.Prompt != "b" || !strings.Contains(notes, "skipped line 3") {
		t.Errorf("got %+v and the notes %q", items, notes)
	}
}

func TestAnEmptyContextIsNoted(t *testing.T) {
	env, notes := withFile(t, "context,question\na,b\n,c\n"), ""
	env.Note = func(note string) { notes += note }
	mustRead(t, "{file: data}", env)
	if !strings.Contains(notes, "1, the first on line 3") {
		t.Errorf("got the notes %q", notes)
	}
}

func TestAConversationIsOneItem(t *testing.T) {
	env := withFile(t, loggedChat)
	lane := experiment.LaneResult{Turns: []experiment.TurnResult{
		{Text: "Hello", Stop: "logged", Answer: "Hello", AnswerStop: "eos"}, {Text: "4", Stop: "logged", Answer: "5", AnswerStop: "length"},
	}}
	for settings, baseline := range map[string][]string{"scorer: exact": nil, "scorer: agreement_text": {"Bye", "<think>4</think> 5"}} {
		items := mustRead(t, "{file: data, turns: all, "+settings+"}", env)
		full := replies(baseline)
		for i := range full {
			full[i].CutOff = true // or the lane's second reply would be one that never ends
		}
		if got, err := items[0].Score(items[0].Replies(lane), full); len(items) != 1 || err != nil || got.Score != 0.5 || !got.CutOff {
			t.Errorf("%s gives %d items and %+v, %v; want one, half right and cut off", settings, len(items), got, err)
		}
	}
}

func TestReadingKeepsNoText(t *testing.T) {
	const items, size = 2000, 8000
	var b strings.Builder
	for i := range items {
		fmt.Fprintf(&b, "{\"id\": \"%d\", \"prompt\": \"%[1]d%s\"}\n", i, strings.Repeat("x", size))
	}
	env := withFile(t, b.String())
	var ids []string
	var heap []int64
	for it, err := range (Spec{File: "data"}).Read(env) {
		ids = append(ids, it.ID)
		if err != nil {
			t.Fatal(err)
		}
		if len(ids) == 1 || len(ids) == items {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			heap = append(heap, int64(m.HeapAlloc))
		}
	}
	if perItem := (heap[1] - heap[0]) / items; perItem > size/20 {
		t.Errorf("reading holds %d bytes for each item of %d", perItem, size)
	}
}

func FuzzFile(f *testing.F) {
	for _, file := range []string{loggedChat, "question;choices;answer\nq;[\"a\"];a\n", `{"turns": ["a"], "answer": [["b"]], "tools": [{}]}`, `{"problem": "p", "solution": "\\boxed{1}"}`} {
		f.Add(file, false)
	}
	f.Fuzz(func(t *testing.T, file string, all bool) {
		items, err := readAll(map[bool]string{false: "{file: data}", true: "{file: data, turns: all, scorer: f1}"}[all], withFile(t, file))
		if err != nil && !experiment.IsInvalid(err) {
			t.Error(err)
		}
		for _, it := range items {
			if err := it.Input.Validate(); err != nil || it.ID == "" {
				t.Errorf("item %+v: %v", it, err)
			}
		}
	})
}

func TestALongColumnThatPlaysNoPartIsNoted(t *testing.T) {
	env := withFile(t, "question,Article,team,answer\nWho?,"+strings.Repeat("Ann did it. ", 20)+",operations,Ann\n")
	for settings, want := range map[string]int{"": 1, "columns: {context: Article}": 0, "tags: [article]": 0, `template: {context: "{{Article}}"}`: 0} {
		var notes []string
		env.Note = func(text string) { notes = append(notes, text) }
		_, err := readAll("{file: data, "+settings+"}", env)
		if err != nil || len(notes) != want || want > 0 && !strings.Contains(notes[0], `"article" is not used`) {
			t.Errorf("%q gives %q, %v", settings, notes, err)
		}
	}
}
