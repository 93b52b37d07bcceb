package score

import (
	"math"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

type example struct {
	reply, references string // references are separated by |
	want              float64
}

var examples = map[Spec][]example{
	"exact": {{" Paris.\n", "paris", 1}, {"Paris, France", "Paris", 0}, {".5", "5", 0}, {"-3", "3", 0}, {"?", "!", 0}, {"cafe\u0301", "Rome|café", 1}},
	"contains": {
		{"It is 1234.", "1234", 1}, {"51234", "1234", 0}, {"12345", "1234", 0}, {"1234.5", "1234", 0}, {"A1234", "1234", 0},
		{"1,234 in all", "1234", 1}, {"-3", "3", 0}, {"ticket-3", "3", 1}, {"12kg", "12", 1}, {"7", "007", 0}, {"agent 007", "007", 1},
		{"concatenate", "cat", 0}, {"a bobcat, a Cat!", "cat", 1}, {"New\nYork", "new york", 1}, {"首都是北京。", "北京", 1},
		{"123456/654321", "123456", 1}, {"in 3/4 of them", "0.75", 1},
	},
	"contains_all": {{"ant and bee", "ant|bee|cow|dog", 0.5}, {"111111,222222", "111111|222222", 1}},
	"number": {
		{"$41.00.", "41", 1}, {"12,500", "12500", 1}, {"−3", "3", 0}, {"−3", "-3", 1}, {"-$5", "-5", 1}, {"10-3", "-3", 0}, {"10-3", "3", 0},
		{"51234", "1234", 0}, {"2 and 3 make 5", "5", 1}, {"#### 18\nand 4 more", "so\n#### 18", 1}, {`\boxed{7} of 9`, "7", 1},
		{`\boxed{\frac{1}{2}}`, "0.5", 1}, {`\boxed{1{,}000}`, "1,000", 1}, {"about .5", "1/2", 1}, {"none", "0", 0},
		{"#### Step 1\nSo it is 9", "9", 1}, {"9007199254740993", "9007199254740992", 0}, {"1, 2, 300", "300", 0}, {"Box 2, 300 left", "300", 1},
	},
	"boxed": {
		{`\boxed{\dfrac{1}{2}}`, `\frac12`, 1}, {`\boxed{0.5}`, `1/2`, 1}, {`\boxed{0.333}`, `\frac{1}{3}`, 0},
		{`\boxed{2\sqrt{2}}`, `\sqrt8`, 1}, {`\boxed{\frac{\sqrt{3}}{3}}`, `\frac{1}{\sqrt{3}}`, 1}, {`\boxed{\sqrt[3]{27}}`, "3", 1},
		{`\boxed{\left( 3, \frac{\pi}{2} \right)}`, `(3,\pi/2)`, 1}, {`\boxed{(1,2)}`, "(2,1)", 0}, {`\boxed{[1,2)}`, "(1,2)", 0},
		{`\boxed{-2, 1}`, "1,-2", 1}, {`\boxed{\{1,2\}}`, `\{2,1\}`, 1}, {`\boxed{x = 5}`, "5", 1}, {`\boxed{90^\circ}`, "90", 1},
		{`\boxed{5 \text{ cm}}`, "5", 1}, {`\boxed{10,\!080}`, "10080", 1}, {`\boxed{(x+1)^2}`, "x^2+2x+1", 1}, {`\boxed{x+1}`, "y+1", 0},
		{`\boxed{1\frac{1}{2}}`, "1.5", 1}, {`\boxed{\sqrt{-4}}`, "2i", 1}, {`\boxed{-2^2}`, "4", 0}, {`\boxed{\text{Evelyn}}`, "evelyn", 1},
		{`\boxed{\text{stop}}`, "pots", 0}, {`\boxed{1} no, \boxed{2}`, "2", 1}, {`\boxed{2} or \boxed{3`, "2", 1}, {"2", "2", 1},
		{`$\boxed 4$`, `so $\boxed{4}$.`, 1}, {`\boxed{1/0}`, "2/0", 0}, {`\boxed{\text{(C)}}`, "C", 1},
	},
	"choice": {
		{"B", "B", 1}, {"(c) because", "C", 1}, {"The answer is **D**.", "d", 1}, {"A good guess is (B)", "B", 1},
		{"A cat sat.", "A", 0}, {"I think so", "I", 0}, {"The answer is A.", "A", 1}, {"Answer: A lot", "A", 0}, {"(A) is wrong. The answer is C", "(C)", 1},
	},
	"regex":             {{"order A-17 shipped", `A-\d+`, 1}, {"order shipped", `A-\d+`, 0}},
	`regex:id: (\w+)`:   {{"id: a1, then id: b2", "B2", 1}, {"b2", "b2", 0}},
	"f1":                {{"The red, red fox!", "a red fox", 0.8}, {"dog", "cat", 0}, {"北京市", "北京", 0.8}},
	"rouge_l":           {{"the cat sat on the mat", "the cat lay on the mat", 5.0 / 6}, {"b a", "a b", 0.5}},
	"ruler":             {{"51234", "1234|99", 0.5}},
	"ruler_qa":          {{"CONCATENATE", "dog|cat", 1}},
	"gsm8k":             {{"#### 1,200\n#### 5", "1200", 1}, {"It is 18", "18", 0}, {"#### 18.0", "18", 0}},
	"longbench_f1_line": {{"\nOslo\nQuestion: next", "Oslo", 1}},
	"longbench_class":   {{"City or Food", "City", 0.5}, {"Other location", "Other location", 1}, {"city", "City", 0}},
	"longbench_number":  {{"Paragraph 3, not 13", "Paragraph 3", 0.5}, {"none", "3", 0}},
	"longbench_v2":      {{"**The correct answer is (B)**", "B", 1}, {"B", "B", 0}},
	// These figures are those of the Python packages fuzzywuzzy and rouge.
	"longbench_code_levenshtein": {{"```go\n// add\nreturn x + 1\nmore", "return x+1", 0.91}, {"    total += price", "total = total + price", 0.77}},
	"longbench_rouge": {
		{"the cat sat on the mat", "the cat lay on the mat", 0.8}, {"b a c a b. c c d", "a b c. d c a b", 0.75},
		{"The mill closed. The town lost its jobs. People left the town.", "The town lost jobs when the mill closed. People left.", 0.9},
	},
}

func TestScorers(t *testing.T) {
	for spec, list := range examples {
		for _, e := range list {
			target := Target{References: strings.Split(e.references, "|"), Classes: []string{"City", "Food", "location", "Other location"}}
			if got, err := spec.Score(Reply{Text: e.reply}, target); err != nil || !(math.Abs(got.Score-e.want) < 1e-9) {
				t.Errorf("%s of %q against %q is %+v, %v; want %g", spec, e.reply, e.references, got, err, e.want)
			}
		}
	}
}

func TestThinkingAndCutOff(t *testing.T) {
	for _, c := range []struct {
		reply Reply
		want  string
	}{
		{Reply{Text: "<think>maybe 7</think>It is 9."}, "9"},
		{Reply{Text: "<think>it is 7</think>I cannot say."}, ""},
		{Reply{Text: "maybe 7</think>9", Thinking: true}, "9"},
		{Reply{Text: "maybe 7</think>9"}, "9"},
		{Reply{Text: `<think>\boxed{7}`, CutOff: true}, ""},
		{Reply{Text: `so \boxed{7}`, Thinking: true, CutOff: true}, ""},
		{Reply{Text: "3 + 4 = 7, and then", CutOff: true}, ""},
		{Reply{Text: "#### 12", CutOff: true}, ""},
		{Reply{Text: "The answer is 12. Next, 5 more", CutOff: true}, "12"},
		{Reply{Text: `\boxed{12} and 5`, CutOff: true}, `\boxed{12}`},
	} {
		got, err := Spec("number").Score(c.reply, Target{References: []string{"9"}})
		if err != nil || got.Answer != c.want || got.CutOff != c.reply.CutOff {
			t.Errorf("%+v gives %+v, %v; want the answer %q", c.reply, got, err, c.want)
		}
	}
	if !OpensThinking("assistant\n<think>\n") || OpensThinking("assistant\n<think>\n\n</think>\n\n") {
		t.Error("OpensThinking must hold only for a block that is left open")
	}
}

func TestAgreement(t *testing.T) {
	const context = "The order AB-1234 of Maria Novak costs $1,250.50 and is -3 degrees. Please reply."
	const call = `<tool_call>{"name": "refund", "arguments": {"order": "AB-1234", "sum": 5}}</tool_call>`
	for _, c := range []struct {
		spec            Spec
		baseline, reply string
		want            float64
	}{
		{"agreement", call, `{"arguments":{"sum":5.0,"order":"AB-1234"},"name":"refund"}`, 1},
		{"agreement_tool", call, `[{"function":{"name":"refund","arguments":"{\"sum\":5,\"order\":\"AB-1234\"}"}}]`, 1},
		{"agreement", call, strings.Replace(call, "5}", "6}", 1), 0},
		{"agreement", call, strings.Replace(call, "refund", "cancel", 1), 0},
		{"agreement", "No.", call, 0},
		{"agreement_tool", `{"name":"f","arguments":{"id":9007199254740993}}`, `{"name":"f","arguments":{"id":9007199254740992}}`, 0},
		{"agreement_json", "```json\n{\"a\": {\"b\": 1}}\n```", `{"c": 2}`, 1},
		{"agreement_json", `{"a": {"b": 1}}`, `{"a": {"b": 1}`, 0},
		{"agreement_json", "[1, 2]", "1 and 2", 0},
		{"agreement", "Maria owes 1,250.50 for AB-1234. Please pay in 7 days.", "For ab-1234, $1250.5 is due from Maria.", 1},
		{"agreement_facts", "Maria Novak owes 1,250.50 for AB-1234.", "Maria Novak owes 250.50 for AB-12345.", 0.5},
		{"agreement_facts", "It is -3.", "It is 3.", 0},
		{"agreement", "Hello there.", "", 0},
		{"agreement", "Hello there.", "Good day.", 1},
		{"agreement_text", "Hello there.", "Good day.", 0},
	} {
		got, err := c.spec.Score(Reply{Text: c.reply}, Target{Context: context, Baseline: Reply{Text: c.baseline}})
		if err != nil || got.Score != c.want || !c.spec.Agreement() {
			t.Errorf("%s of %q with %q is %g, %v; want %g", c.spec, c.reply, c.baseline, got.Score, err, c.want)
		}
	}
}

func TestBadScorers(t *testing.T) {
	for spec, want := range map[Spec]string{"numbr": `did you mean "number"`, "regex:(": "missing closing", "exact:x": "only regex"} {
		if err := spec.Check(); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", spec, err, want)
		}
	}
	if _, err := Spec("exact").Score(Reply{Text: "x"}, Target{}); !experiment.IsInvalid(err) {
		t.Errorf("no references give %v", err)
	}
}

func FuzzScore(f *testing.F) {
	for _, list := range examples {
		for _, e := range list[:min(len(list), 6)] {
			f.Add(e.reply, e.references, false)
		}
	}
	f.Add(`<tool_call>{"name": "f", "arguments": {"a": [1e400, "Ann"]}}`, "to Ann, 12", true)
	f.Fuzz(func(t *testing.T, text, reference string, cutOff bool) {
		reply := Reply{Text: text, CutOff: cutOff}
		for _, name := range Names() {
			got, err := Spec(name).Score(reply, Target{References: []string{reference}, Context: reference, Baseline: reply})
			if err != nil || !(got.Score >= 0 && got.Score <= 1) || Spec(name).Agreement() && got.Score != 1 {
				t.Errorf("%s gives %+v, %v; a score lies in [0, 1], and a reply agrees with itself", name, got, err)
			}
		}
	})
}
