package task

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
)

func readNoting(t *testing.T, spec string, env Env) (items []Item, notes string) {
	t.Helper()
	env.Note = func(note string) { notes += note + "\n" }
	items = mustRead(t, spec, env)
	return items, notes
}

func wantParts(t *testing.T, name string, v any, parts ...string) {
	t.Helper()
	got := string(marshal(v))
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s gives %s; want %s in it", name, got, part)
		}
	}
}

func TestFilesAsPeopleHaveThem(t *testing.T) {
	const (
		system = `{"role":"system","content":"You are Acme support. Be brief."},`
		late   = `{"role":"user","content":"Hi. My order 18271 for a lamp is late."},`
		rest   = `{"role":"assistant","content":"Sorry about that. It ships tomorrow."},{"role":"user","content":"What is my order number?"}]`
	)
	for _, c := range []struct {
		file  string
		items int
		want  []string // parts of the first item's JSON
		note  string
	}{
		{"contest", 2, []string{`"scorer":"boxed"`, `"max_tokens":1024`, `[["036"]]`}, ""},
		{"ruler", 2, []string{`"scorer":"ruler"`, `[["5520917"]]`}, ""},
		{"responses", 1, []string{`"messages":[` + system + late + rest}, "not used: model"},
		{"batch", 2, []string{`"id":"r0"`, `"messages":[` + system + late + rest}, "not used: method, url, model"},
		{"row-a-message", 2, []string{`"id":"0","group":"0"`, `"messages":[` + late + rest}, ""},
		{"content-blocks", 1, []string{
			system + late + `{"role":"assistant","content":"","tool_calls":[{"id":"t1","type":"function","function":{"name":"lookup","arguments":{"order":"18271"}}}]},` +
				`{"role":"tool","content":"ships tomorrow","tool_call_id":"t1"},` + rest,
			`"tools":[{"type":"function","function":{"name":"lookup","description":"d","parameters":{"type":"object"}}}]`,
		}, ""},
		{"sharegpt", 1, []string{
			`"tool_calls":[{"type":"function","function":{"name":"count","arguments":{"shelf":"B7"}}}]},{"role":"tool","content":"{\"n\":12}"}]`,
			`"tools":[{"type":"function","function":{"name":"count"`,
		}, ""},
		{"longbench", 2, []string{`"id":"a1"`}, "add no evidence: 1, the first on line 2"},
		{"few-shot", 1, []string{`[["3"]]`}, "a stop such as"},
	} {
		items, notes := readNoting(t, c.file+".jsonl", Env{Dir: "testdata"})
		if len(items) != c.items || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s gives %d items and the notes %q", c.file, len(items), notes)
		}
		wantParts(t, c.file, items[0], c.want...)
	}
}

func TestContestAnswersMatchWithoutTheirZeros(t *testing.T) {
	it := mustRead(t, "contest.jsonl", Env{Dir: "testdata"})[0]
	if got, err := it.Score([]score.Reply{{Text: `\boxed{36}`}}, nil); err != nil || got.Score != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOtherFilesOfTheSameKinds(t *testing.T) {
	for _, c := range []struct {
		name, settings, file string
		want                 []string // parts of the items' JSON
	}{
		{"a contest with no solutions", "", "ID,Problem,Answer\n1,Add.,070\n2,Solve.,no solution\n3,Halve.,1/2\n", []string{`"scorer":"boxed"`}},
		{"tickets are no maths", "", "problem,answer\nNo sound,Turn it up to 11\n", []string{`"scorer":"contains"`}},
		{"RULER's questions", "", `{"input": "Answer the question based on the given documents. Who?", "outputs": ["Ann", "A."], "answer_prefix": " Answer:"}`,
			[]string{`"scorer":"ruler_qa"`, `"prefix":" Answer:"`}},
		{"RULER in parts", "", `{"context": "c", "question": "q", "answer_prefix": "p", "answer": ["1", "2"], "task": "vt", "max_new_tokens": 30}`,
			[]string{`"scorer":"ruler"`, `"max_tokens":30`}},
		{"a response's calls", "", `{"model": "x", "conversation": "c1", "tools": [{"type": "function", "name": "f", "parameters": {}}], "input": [{"role": "user", "content": "Go"},` +
			`{"type": "reasoning", "summary": []}, {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}, {"type": "function_call", "call_id": "2", "name": "f", "arguments": "{}"},` +
			`{"type": "function_call_output", "call_id": "1", "output": "ok"}]}`,
			[]string{`"arguments":"{}"}},{"id":"2"`, `{"role":"tool","content":"ok","tool_call_id":"1"}`, `"function":{"name":"f","description":"","parameters":{}}`, `"group":"c1"`}},
		{"a response to plain text", "", `{"instructions": "Be brief.", "input": "Hi"}`, []string{`[{"role":"system","content":"Be brief."},{"role":"user","content":"Hi"}]`}},
		{"a batch with blocks", "", `{"custom_id": "a", "params": {"model": "x", "stop_sequences": ["\n"], "system": [{"type": "text", "text": "S"}], "messages": [` +
			`{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "R"}]}, {"type": "text", "text": "And?"}]}]}}`,
			[]string{`[{"role":"system","content":"S"},{"role":"tool","content":"R","tool_call_id":"t"},{"role":"user","content":"And?"}]`, `"stop":["\n"]`}},
		{"a chat as the prompt", "", `{"prompt": [{"role": "user", "content": "Hi"}], "answer": "x"}`, []string{`"messages":[{"role":"user","content":"Hi"}]`, `[["x"]]`}},
		{"mixed conversations", "columns: {group: Ticket}, tags: [team]", "Ticket;Turn;Speaker;Text;Team\n7;10;user;third;\n8;1;user;other;b\n7;2;Bot;second;\n7;1;Human;first;a\n",
			[]string{`"group":"8"`, `"content":"first"},{"role":"assistant","content":"second"},{"role":"user","content":"third"}]`, `"team":"a"`}},
		{"requests of one conversation", "", "conversation_id,prompt\nc,a\nc,b\n,d\n", []string{`"group":"c","input":{"prompt":"a"`, `"group":"c","input":{"prompt":"b"`}},
		{"other names of a conversation", "", `{"conversationId": "a", "prompt": "1"}` + "\n" + `{"conversation_id": null, "session_id": "b", "prompt": "2"}` + "\n" +
			`{"metadata": {"thread_id": "c"}, "prompt": "3"}`, []string{`"group":"a"`, `"group":"b"`, `"group":"c"`}},
		{"a column for each choice", "", "question,A,B,C,answer\nWhich?,iron,glass,wood,B\n", []string{`Which?\n(A) iron\n(B) glass\n(C) wood`, `"scorer":"choice"`}},
		{"letters that are no choices", "", "question,a,b,answer\nAdd 1 and 2.,1,2,3\n", []string{`"prompt":"Add 1 and 2."`, `"scorer":"contains"`}},
		{"an empty choice", "", `{"question": "Which?", "choices": ["iron", null, "glass", "wood", ""], "answer": 2}`, []string{`(C) glass\n(D) wood\nAnswer`, `[["C"]]`}},
		{"repeats", "", "id,prompt\n1,a\n1,a\n1,a\n2,a\n", []string{`"id":"1"`, `"id":"1#2"`, `"id":"1#3"`, `"id":"2"`}},
		{"stop", `stop: "\n\nQ:"`, "prompt\na\n", []string{`"stop":["\n\nQ:"]`}},
		{"a hidden question", "question: hidden", loggedChat, []string{`"content":"Hello"}],"question":"2+2?"`, `"question":"hidden"`}},
		{"a hidden question after a system message", "question: hidden", `{"system": "S", "prompt": "Q?"}`, []string{`"content":"S"}],"question":"Q?"`}},
	} {
		wantParts(t, c.name, mustRead(t, "{file: data, "+c.settings+"}", withFile(t, c.file)), c.want...)
	}
}

func TestWhatIsIgnoredIsNoted(t *testing.T) {
	for _, c := range [][3]string{
		{"", "prompt,gold\na,1\n", "no answer was found, and these columns are not used: gold"},
		{"question: hidden", "prompt\na\n", "cannot be hidden"},
	} {
		if _, notes := readNoting(t, "{file: data, "+c[0]+"}", withFile(t, c[1])); !strings.Contains(notes, c[2]) {
			t.Errorf("%q gives the notes %q, want %q", c[1], notes, c[2])
		}
	}
}

func TestBadSettingsAndLogs(t *testing.T) {
	for _, c := range [][3]string{
		{"", "role,content\nuser,Hi\n", "line 2: the row is one message, and names no conversation"},
		{"", `{"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "image"}]}]}]}`, "text only"},
		{`stop: [""]`, "prompt\na\n", "empty string"},
		{"rubric: Be kind", "prompt\na\n", "rubric is for a judge"},
		{"scorer: 'command:sh'", "prompt\na\n", "not allowed here"},
		{"kind: perplexity, scorer: f1", "a", "scorer does not apply"},
		{"kind: perplexity, length: 8, prefill: 8", "a", "leaves nothing"},
	} {
		if _, err := readAll("{file: data, "+c[0]+"}", withFile(t, c[1])); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q gives %v, want %q", c, err, c[2])
		}
	}
}

func TestPerplexityCutsTheWholeText(t *testing.T) {
	count := func(text string) int { return (utf8.RuneCountInString(text) + 1) / 2 }
	for _, text := range []string{strings.Repeat("A line, with é.\nAnd more of it ", 9) + "to the very end", strings.Repeat("没有空格的文字", 40)} {
		env := withFile(t, "\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n"))
		env.Count = count
		var joined strings.Builder
		for it, err := range (Spec{Kind: "perplexity", File: "data", Length: []int{40}, Prefill: 4, MaxTokens: 1}).Read(env) {
			in := it.Input
			if err != nil || in.Validate() != nil || it.Scorer != score.Perplexity || count(in.Prompt) > 4 || count(in.Prompt+in.Reply) > 40 || in.MaxTokens != count(in.Reply) {
				t.Fatalf("got %+v, %v", it, err)
			}
			joined.WriteString(in.Prompt + in.Reply)
		}
		if joined.String() != text {
			t.Errorf("the passages make %q", joined.String())
		}
	}
}

func TestThePassagesOfARowAreOneGroup(t *testing.T) {
	env := Env{Dir: t.TempDir()}
	if err := os.WriteFile(filepath.Join(env.Dir, "texts.csv"), []byte("id,text\nd,a b c d e f g h\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	items := mustRead(t, "{kind: perplexity, file: texts.csv, length: 4}", env)
	wantParts(t, "a row", items, `"id":"d-1","group":"d"`, `"id":"d-2","group":"d"`, `"prompt":"a b"`, `"reply":" c d"`)
}

func TestAJudgeSeesEachReplysOwnHistory(t *testing.T) {
	for _, c := range []struct{ settings, file, first, second string }{
		{"turns: all", loggedChat, "user: Hi", "user: Hi\n\nassistant: Hello\n\nuser: 2+2?"},
		{"", `{"turns": ["Hi", "2+2?"]}`, "user: Hi", "user: Hi\n\nassistant: Hey\n\nuser: 2+2?"},
	} {
		it := mustRead(t, "{file: data, "+c.settings+"}", withFile(t, c.file))[0]
		got := it.cases(replies([]string{"<think>hm</think>Hey", "5"}), nil)
		if len(got) != 2 || got[0].Prompt != c.first || got[1].Prompt != c.second || got[0].Reply != "Hey" {
			t.Errorf("%s gives %+v", c.file, got)
		}
	}
}
