package score

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

func readLines[T any](t *testing.T, path string) []T {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var all []T
	for line := range strings.Lines(string(data)) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			t.Fatal(err)
		}
		all = append(all, v)
	}
	return all
}

func scoreOf(t *testing.T, spec Spec, reply, reference string) Outcome {
	t.Helper()
	got, err := spec.Score(Reply{Text: reply}, Target{References: []string{reference}})
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestRecordedScores(t *testing.T) {
	type line struct {
		Scorer        Spec
		Reply, Answer string
		Want          float64
	}
	for _, l := range readLines[line](t, "testdata/scores.jsonl") {
		if got := scoreOf(t, l.Scorer, l.Reply, l.Answer); got.Score != l.Want {
			t.Errorf("%+v gives %+v", l, got)
		}
	}
}

// The pairs are model-labelled: each answer has a right reply and a near miss.
// scripts/expect/maths_pairs.py records math-verify's verdicts.
func TestBoxedBesideMathVerify(t *testing.T) {
	type pair struct {
		Kind, Answer, Reply string
		Right               bool
		MathVerify          bool `json:"math_verify"`
		// Difference says why math-verify's verdict is not the label.
		Difference string
	}
	pairs := readLines[pair](t, "testdata/maths.jsonl")
	agreed, misses := 0, 0
	for _, p := range pairs {
		got := scoreOf(t, "boxed", p.Reply, p.Answer)
		accepted := got.Score == 1
		if accepted != p.Right {
			t.Errorf("%s: %q against %q gives %+v", p.Kind, p.Reply, p.Answer, got)
		}
		if (p.Right != p.MathVerify) != (p.Difference != "") {
			t.Errorf("%+v: exactly the differences from math-verify need a reason", p)
		}
		agreed += int(credit(accepted == p.MathVerify))
		misses += int(credit(!p.Right))
	}
	if len(pairs) < 500 || 2*misses < len(pairs) || 100*agreed < 95*len(pairs) {
		t.Errorf("%d pairs, %d near misses, %d verdicts as math-verify's; want 500, half and 95%%", len(pairs), misses, agreed)
	}
}

func TestSplicedAnswersAreScoredAndEqualThemselves(t *testing.T) {
	pairs := readLines[struct{ Answer string }](t, "testdata/maths.jsonl")
	random := rand.New(rand.NewPCG(1, 2))
	spliced := func(text string) string {
		other := pairs[random.IntN(len(pairs))].Answer
		at, from := random.IntN(len(text)+1), random.IntN(len(other))
		return text[:at] + other[from:min(len(other), from+random.IntN(8))] + text[min(len(text), at+random.IntN(3)):]
	}
	for range 1000 {
		answer := pairs[random.IntN(len(pairs))].Answer
		got, want := spliced(spliced(answer)), spliced(answer)
		for _, spec := range []Spec{"boxed", "number", "choice"} {
			if score := scoreOf(t, spec, `\boxed{`+got+`}`, want).Score; score != 0 && score != 1 {
				t.Errorf("%s of %q against %q is %g", spec, got, want, score)
			}
		}
		if plainMaths(got) != "" && Boxed(got) == "" && sameMaths(got, got) != 1 {
			t.Errorf("%q differs from itself", got)
		}
	}
}

func TestChoicesAsModelsWriteThem(t *testing.T) {
	for want, replies := range map[string][]string{
		"C": {
			"C", "c", "[C]", "`C`", `\(C\)`, "$C$", `\boxed{\textbf{(C)}}`, `$\boxed{\mathrm{C}}$`, `\boxed{\text{C. copper}}`, "<answer>C</answer>", `"C"`, "**C.** Copper",
			"Answer: 'C'", "ANSWER: c", "**Answer:**\n\nC) copper", "The correct option is C, since A rusts.", "The best answer is: C. Copper", "answer = C",
			`{"reason": "Option A rusts", "answer": "C"}`, `{"choice": "C"}`, "C is correct, because option B rusts.", "I would go with C.", "C - copper",
			"The answer is C, and A is wrong.", "The answer is C. If the answer is A, iron would not rust.", "The answer is not A. The answer is C.",
			"The answer is A. Wait, iron rusts, so it's C.", "C. Copper\n\nA) rusts\nB) breaks", "(A) is wrong, and so is (B). That leaves (C).",
			"答案是C", "答案：C。因为A会生锈", "正确答案为（Ｃ）", "故选C．", "我选择 C", "选项C是正确的", "答案是【C】", "A选项错误，所以答案是C", "答えはCです", "Ｃ",
			"Answer: C\nSome say the answer is A.", "Answer: C\n\nQuestion: And glass?\nAnswer: A", "Answer - C", "正确的是C", "我认为C是对的",
			"The answer is therefore C", "Copper conducts best.\n\nC", "The answer is option (c).", "Is it (A)? That leaves (C).", "<answer>C</answer> B rusts.",
		},
		"A": {
			"The answer is A since glass insulates.", "Answer: A because B melts", "Answer: $A$ glass", "A. Glass", "A\nB is a metal.", "答案是A因为玻璃绝缘",
			"The answer is A even though B is close.", "The answer is A (glass).", "The answer is **A** and here is why", "Answer: A\nOption B rusts.",
		},
		"": {
			"The answer is A or C.", "Answer: B, C", "The answer is B and C", "Either (A) or (C).", "答案是A或C", "答案是A、C", `\boxed{A} or \boxed{C}`,
			"Option B is wrong.", "The answer is not B.", "I don't think the answer is B.", "Answer: I do not know", "The answer is a metal.",
			"Let $A$ be the area.", "A) iron\nB) glass\nC) copper", "The answer is C++", "The answer is B12.", "Option A rusts. Option B breaks.", "答案不是A",
			"Vitamin C is good for you.", "The answer is I'm unsure", "Neither A nor B is correct.",
			"Could it be (B)? I am unsure.", "The answer is A (or maybe B)", "Anything but (A).", "All except option A.", "排除(A)", "Answer: B; D", "The least likely answer is B.",
		},
	} {
		for _, reply := range replies {
			if got := scoreOf(t, "choice", reply, "C"); got.Answer != want {
				t.Errorf("%q is read as %q, want %q", reply, got.Answer, want)
			}
		}
	}
}

func TestRepliesAsModelsWriteThem(t *testing.T) {
	for spec, list := range map[Spec][]example{
		"number": {
			{"Her code is 7B2.", "7", 0}, {"She has 7 in room B12.", "7", 1}, {"Drink H2O", "2", 0}, {"It weighs 12kg", "12", 1}, {"on the 5th", "5", 1},
			{"The area is 25 m^2.", "2", 0}, {"The area is 25 m^2.", "25", 1}, {"It is 25 cm2", "25", 1}, {"It is 25m²", "25", 1}, {"So x_1 is 4", "4", 1},
			{"It is 2^10", "10", 0}, {"It is 2^10", "2", 0}, {`\boxed{2^{10}}`, "1024", 1}, {`\boxed{2\sqrt{3}}`, "2", 0}, {`It is 2\sqrt{3}`, "3", 0}, {"It is 4π", "4", 0},
			{"about 4 million", "4", 0}, {"about 4 million", "4,000,000", 1}, {"$2.5M", "2500000", 1}, {"$5k", "5", 0}, {"共4万人", "40000", 1},
			{`\boxed{4} million`, "4", 0}, {`\boxed{7, 120}`, "7", 0}, {`\boxed{3} or \boxed{4}`, "4", 0}, {"It is 5 or 6.", "6", 0}, {"The answer is 3, 4", "3", 0},
			{"5 cm", "5 m", 0}, {"5 metres long", "5 m", 1}, {"5", "5 m", 1}, {"50 cents", "$50", 0}, {"50 dollars", "$50", 1}, {`\boxed{3\text{ min}}`, "3 hours", 0},
			{"50%", "0.5", 1}, {"50%", "50", 1}, {"5 in all", "5 m", 1}, {"２０１９年", "2019", 1}, {"１，２００円", "1200", 1}, {"٤٢", "42", 1}, {"答案是12，共3步", "12", 1},
			{"The answer is 18. That took 3 steps.", "18", 1}, {"The answer is 18. That took 3 steps.", "3", 0}, {"Answer: 3 + 9 = 12", "12", 1},
			{"Answer: after 3 days she has 12", "3", 0}, {"The answer is 5. Wait, 3 + 4 makes 7.", "5", 0}, {`\boxed{5}. Oops, the answer is 7.`, "7", 1},
			{"COVID-19", "19", 0}, {"5-7 days", "7", 0}, {"#### 3\n\nQ: And 4 more?\nA: 3+4=7\n#### 7", "7", 0}, {`\boxed{\text{The total is } 45}`, "45", 1},
			{"Il en reste 2,74.", "74", 0}, {"Il en reste 2,74.", "2.74", 1}, {"Take 1,2,3", "3", 0},
			{"It is 9, not 7.", "7", 0}, {"at 3:30", "30", 0}, {"1 1/2 cups", "0.5", 0}, {"1 1/2 cups", "1.5", 1}, {"10 000", "10000", 1}, {`-\frac{1}{2}`, "-0.5", 1},
			{`{"answer": 42, "steps": 3}`, "42", 1}, {"#### 2. Add them\nShe has 9", "9", 1}, {`\boxed{\$18}`, "18", 1}, {"She makes $18 every day.", "18", 1},
			{"7, 120", "120", 0}, {"(3, 4)", "4", 0}, {"5 to 7", "7", 0}, {"It rose from 5 to 7.", "7", 1}, {"They are 2, 3, 5.", "5", 0}, {"They are 3 and 4.", "4", 0},
			{"Of the 20, 5 are left.", "5", 1}, {"3 + 4", "4", 0}, {"It is 10 - 4", "4", 0}, {"It is negative 5", "5", 0}, {"more than 5", "5", 0}, {"1'234", "234", 0},
			{"5千", "5", 0}, {"5千克", "5", 1}, {"a B-52", "52", 0}, {`1.5 \times 10^{3}`, "1500", 1}, {"1.5 x 10^-2", "1.5", 0}, {"<answer>18</answer> in 3 steps", "18", 1},
			{"Answer:\n1. Add 3 to 4.\n2. We get 7.", "1", 0}, {"Answer:\n1. Add 3 to 4.\n2. We get 7.", "7", 1}, {"Answer: 1. It took 2 steps.", "1", 1},
			{"Answer: Ann has 16 eggs. She eats 3, so 13 are left.", "13", 1}, {"Answer: She has 12. That took 3 steps.", "12", 1},
			{`It is not \boxed{5}.`, "5", 0}, {`\boxed{5} cm`, "5 m", 0}, {`$\boxed{5}$ metres per second`, "5", 1}, {`\boxed{5} dollars per hour`, "5", 1},
		},
		"boxed": {
			{`\boxed{x^2=4}`, "4", 0}, {`\boxed{7}`, "x+y=7", 0}, {`\boxed{y=5}`, "x=5", 0}, {`\boxed{2 3}`, "23", 0}, {`\boxed{5\text{ or more}}`, "5", 0},
			{`\boxed{x=2 \text{ or } x=5}`, "(2,5)", 0}, {`\boxed{x>1 \text{ and } x<3}`, "(1,3)", 1}, {`\boxed{x>1 \text{ or } x<3}`, "(1,3)", 0},
			{`\boxed{\{x \mid x \ge 2\}}`, `[2,\infty)`, 1}, {`\boxed{-x>3}`, "x>-3", 0}, {`\boxed{2x>6}`, "x>3", 1}, {`\boxed{0.\overline{3}}`, "1/3", 1},
			{`\boxed{\sqrt{x^2}}`, "x", 0}, {`\boxed{|x-5|}`, "5-x", 0}, {`\boxed{2^10}`, "0", 0}, {`\boxed{1+e^{-50}}`, "1", 0}, {`\boxed{\sin 30^\circ}`, "0.5", 1},
			{`\boxed{\frac13 \approx 0.33}`, "1/3", 1}, {`\boxed{5\text{ cm}^2}`, `5\text{ cm}`, 0}, {`\boxed{4:30\text{ a.m.}}`, `4:30\text{ p.m.}`, 0},
			{`\boxed{9^{9^{9^9}}}`, "1", 0}, {`\boxed{2^{2^{40}}}`, `2^{2^{40}}+1`, 0}, {"I tried 29, which fails.", "29", 0}, {"The answer is not 29.", "29", 0},
			{`\boxed{\sqrt{10^{14}+1}}`, "10^7", 0}, {`\boxed{\frac{2^{60}}{\sqrt2}}`, `\frac{2^{60}-1}{\sqrt2}`, 0}, {`\boxed{\frac12 m v^2}`, "1/2", 0},
			{`\boxed{4 s^2}`, "4", 0}, {`\boxed{5 m/s}`, "5", 1}, {`\boxed{5 m}`, "5 cm", 0}, {`\boxed{\textbf{(C)}\ 12}`, "12", 1}, {`\boxed{8\text{ more cats}}`, "8", 1},
			{`\boxed{(x=1)}`, "1,2", 0}, {`\boxed{1,2}`, "(x=1)", 0},
			{"Add 2. We find that $x < 3$.", "3>x", 1}, {`Hence \(x \ge 5\) is the solution.`, "x>=5", 1}, {"Let us try $5$.", "5", 0}, {"It is not $5$.", "5", 0},
			{"The answer is 29 or 30.", "29", 0}, {`\boxed{10^{30}\pi}`, `10^{30}\pi+1`, 0}, {`\boxed{x=10^6\pi}`, `x=10^6\pi+1`, 0}, {`\boxed{1=1}`, "2=2", 0},
			{`\boxed{|x-1000|}`, "1000-x", 0}, {`It is not \boxed{5}.`, "5", 0}, {"It is not x=5", "5", 0}, {"We try $x=5$", "5", 0}, {`\boxed{5}\pi`, "5", 0}, {`\boxed{2}\sqrt{3}`, `2\sqrt3`, 1},
			{`\boxed{5} cm`, `5\text{ m}`, 0}, {`$\boxed{5}$ square metres.`, `5\text{ m}^2`, 1}, {`\boxed{5\text{ quadrillion}}`, "5", 0}, {`\boxed{5\text{千}}`, "5", 0},
		},
		"contains": {{"４２", "42", 1}, {"4 million", "4", 0}, {"code 7B2", "7", 0}, {"25 m^2", "2", 0}},
		"exact":    {{"10²", "102", 0}, {"２０１９", "2019", 1}},
		"rouge_l":  {{"ＡＢＣ １２", "abc 12", 1}},
		// These figures are those of Python's difflib.
		"longbench_code": {
			{"x = foo(a, b)", "a = bar(b, x)", 0.54}, {"    total += price", "total = total + price", 0.77}, {"self.items.append(item)", "items.add(self.item)", 0.47},
			{"if (a == b) return c;", "return a == c if b;", 0.45}, {strings.Repeat("value = compute(left, right) + ", 8), strings.Repeat("result = combine(right, left) - ", 8), 0}, {"", "x", 0},
		},
	} {
		for _, e := range list {
			if got := scoreOf(t, spec, e.reply, e.references); got.Score != e.want {
				t.Errorf("%s of %q against %q is %+v; want %g", spec, e.reply, e.references, got, e.want)
			}
		}
	}
}

func TestBreakdown(t *testing.T) {
	sound := Reply{Text: "You can return it within a month."}
	for want, replies := range map[string][]string{
		"loops": {
			"ToToToTo", "the the the the", "!!!!!!!!", "Sure, " + strings.Repeat("you can return it and ", 4), "好的好的好的好的", "Yes.\nYes.\nYes.\nYes.\n",
			"To reset it, open the settings page and then choose " + strings.Repeat("ing", 9) + " which is at the top of the page, on the right",
		},
		"is garbled": {"You c\uFFFDn re\x01", ", . the of and , to ;", "returnTheItemWithinDays", "...", "You 可以退货的 месяц", "xkcdq zzrtp the wrld"},
		"is empty":   {" \n"},
		"": {
			"Returns are free for thirty days.", "No, no, no.", "1000000", "2 + 2 = 4", "| a | b |\n|---|---|\n| 1 | 2 |", `{"ok": true, "days": [30, 30]}`,
			"Returns\n--------------------------------\nWithin a month of the day on which you bought it, with a receipt.", "Hahaha, yes!", "Use getItemById.", "Yes 👍",
			"1. Pack it.\n2. Send it.\n3. Wait.", "It is in the box.",
		},
	} {
		for _, text := range replies {
			got, err := Spec("agreement").Score(Reply{Text: text}, Target{Baseline: sound})
			if err != nil || got.Breakdown != want || got.Score != credit(want == "") {
				t.Errorf("%q gives %+v, %v; want %q", text, got, err, want)
			}
		}
	}
	endless := Reply{Text: "You can return it, and also", CutOff: true}
	if got := Breakdown(endless, sound); got != "never ends" {
		t.Errorf("a cut-off reply %s", got)
	}
	if BrokeDown(endless, Reply{Text: "Well, you", CutOff: true}) || BrokeDown(Reply{Text: "ToToToTo"}, Reply{Text: "a a a a a"}) {
		t.Error("what the full cache does too is no breakdown")
	}
}

func TestNothingToAgree(t *testing.T) {
	for _, c := range []struct {
		spec     Spec
		baseline string
		want     bool
	}{
		{"agreement", "Glad to help.", true}, {"agreement", "It is order 18271.", false}, {"agreement", `{"a": 1}`, false}, {"agreement", "订单号是18271。", false},
		{"agreement", "About 4 million.", false}, {"agreement_tool", "It is order 18271.", true}, {"agreement_text", "Glad to help.", false}, {"exact", "Hi", false},
		{"agreement_text", "<think>The order is", true}, {"agreement_text", "<think>Easy.</think>Yes.", false}, {"agreement_text", "", false},
	} {
		if got := c.spec.NothingToAgree(Target{Context: "My order 18271 is one of 4 million.", Baseline: Reply{Text: c.baseline}}); got != c.want {
			t.Errorf("%s of %q gives %v", c.spec, c.baseline, got)
		}
	}
}

func TestWhatStandsAroundAnAnswerCounts(t *testing.T) {
	for _, c := range []struct {
		scorer           Spec
		reply, reference string
		want             float64
	}{
		{"boxed", `So $-\boxed{5}$.`, "5", 0}, {"boxed", `So $-\boxed{5}$.`, "-5", 1}, {"number", `-\boxed{5}`, "5", 0},
		{"boxed", `\boxed{5}/2`, "5", 0}, {"boxed", `\boxed{5}/2`, "2.5", 1}, {"boxed", "Answer:\n- \\boxed{5}", "5", 1},
		{"boxed", `\boxed{5} is wrong`, "5", 0}, {"number", `\boxed{5} is wrong`, "5", 0}, {"number", "It is 7. So 5 is wrong.", "5", 0},
		{"choice", "Answer: B C", "B", 0}, {"choice", "Answer: B A good one", "B", 1},
		{"contains", "It is non-toxic.", "toxic", 0}, {"contains", "Written in C++.", "C", 0}, {"contains", "In C++ and C.", "C", 1},
	} {
		if got := scoreOf(t, c.scorer, c.reply, c.reference); got.Score != c.want {
			t.Errorf("%+v gives %+v", c, got)
		}
	}
}
