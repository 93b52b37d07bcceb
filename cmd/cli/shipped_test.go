package cli

import (
	"encoding/json"
	"io/fs"
	"os"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/notebooks"
)

type lanes = []experiment.LaneResult

// says draws which lanes end up saying a fact, as in "#..#".
func says(all lanes, fact string) (picture string) {
	for _, l := range all {
		text := l.Text
		if len(l.Turns) > 0 {
			text = l.Turns[len(l.Turns)-1].Text
		}
		picture += map[bool]string{true: "#", false: "."}[strings.Contains(strings.ToLower(text), fact)]
	}
	return picture
}

// claims restates each shipped notebook's prose as conditions on its results, cell by cell.
var claims = map[string]func(r []*experiment.Result) []bool{
	"tour.md": func(r []*experiment.Result) []bool {
		return []bool{
			r[0].PromptTokens == 159, says(r[0].Lanes, "4827") == "#...", says(r[0].Lanes, " 48") == "#.##",
			says(r[1].Lanes, "4827") == "#.#.##", r[1].Lanes[5].FinalBytes < r[1].Lanes[1].FinalBytes,
			says(r[2].Lanes, "4827") == "#...#...#..##",
		}
	},
	"attention-sinks.md": func(r []*experiment.Result) []bool {
		l := r[0].Lanes
		return []bool{l[1].Shadow.KL > 10*l[2].Shadow.KL, l[3].Shadow.KL >= l[2].Shadow.KL, l[4].Kept[15][0][0] == 0, l[4].Shadow.KL < l[5].Shadow.KL}
	},
	"needle.md": func(r []*experiment.Result) []bool {
		return []bool{says(r[0].Lanes, "marmalade") == "#..##", r[0].Lanes[2].Diagnosis.Spans[0].Text == " marmalade", says(r[1].Lanes, "marmalade") == "#.##"}
	},
	"recurrence.md": func(r []*experiment.Result) []bool {
		l := r[0].Lanes
		return []bool{r[0].Recurrence.RecurringShare > 0.5, 2*l[1].Shadow.KL < l[3].Shadow.KL, l[1].Shadow.KL < l[2].Shadow.KL, l[5].Shadow.KL >= l[2].Shadow.KL}
	},
	"timing.md": func(r []*experiment.Result) []bool {
		l := r[1].Lanes
		return []bool{says(r[0].Lanes, "4827") == "#..#..#", says(l, "4827") == "#.###..", l[3].PeakBytes == l[0].PeakBytes, 2*l[5].PeakBytes < l[0].PeakBytes}
	},
	"hidden-question.md": func(r []*experiment.Result) []bool {
		code, why := r[0].Lanes, r[1].Lanes
		kl := func(l lanes, i int) float64 { return l[i].Shadow.KL }
		return []bool{
			r[0].QuestionHidden, says(code, "4827") == "##..#..###", max(kl(code, 8), kl(code, 9)) < 0.05,
			kl(code, 4) < kl(code, 1), kl(code, 5) < kl(code, 2), kl(code, 6) > kl(code, 3),
			code[9].PeakBytes == 2*code[3].PeakBytes, code[9].PeakBytes == 2*code[6].PeakBytes, code[9].PeakBytes > code[0].PeakBytes,
			says(why, "roadwork") == "##.#.##", says(why[6:], "fire drill") == "#", kl(why, 3) < kl(why, 1), kl(why, 4) < kl(why, 2),
		}
	},
	"overlapping-chunks.md": func(r []*experiment.Result) []bool {
		l := r[0].Lanes
		held := []bool{says(l, "64 psi") == "#######.##"}
		for i := 1; i <= 3; i++ {
			held = append(held, l[i+3].Shadow.KL < min(l[i].Shadow.KL, l[i+6].Shadow.KL))
		}
		return held
	},
	"conversation.md": func(r []*experiment.Result) []bool {
		l := r[0].Lanes
		return []bool{says(l, "7316") == "#.#.###", l[6].Text == l[0].Text, l[6].Shadow.KL < l[2].Shadow.KL}
	},
	"reasoning.md": func(r []*experiment.Result) []bool {
		l := r[0].Lanes
		holds := []bool{r[0].PromptTokens == 89, l[0].ThinkingTokens == 546, l[0].Judged.Score == 1,
			l[1].Shadow.KL < l[2].Shadow.KL, l[2].Shadow.KL < l[3].Shadow.KL, l[3].Shadow.KL < 0.35}
		for _, evicting := range l[1:] {
			holds = append(holds, evicting.ThinkingTokens == 700, *evicting.FirstDivergence >= 130, *evicting.FirstDivergence < 150)
		}
		return holds
	},
	"your-own-policy.md": func(r []*experiment.Result) []bool {
		l := r[0].Lanes
		return []bool{l[2].KeptDigest == l[1].KeptDigest, max(l[3].Shadow.KL, l[4].Shadow.KL) < l[1].Shadow.KL, l[1].Shadow.KL < l[5].Shadow.KL, l[6].Shadow.KL < l[3].Shadow.KL}
	},
}

func TestShippedNotebooksShowWhatTheySay(t *testing.T) {
	if !engine.Local(experiment.DefaultModel) {
		t.Skipf("%s is not downloaded; make test fetches it", experiment.DefaultModel)
	}
	files, _ := fs.Glob(notebooks.Shipped(), "*.md")
	if len(files) != len(claims) {
		t.Fatalf("%d notebooks, and claims for %d", len(files), len(claims))
	}
	for name, conditions := range claims {
		for i, holds := range conditions(shippedResults(t, name)) {
			if !holds {
				t.Errorf("%s: claim %d does not hold; run the notebook, and mend its prose", name, i+1)
			}
		}
	}
}

// shippedResults runs a notebook. One that opens on its recording needs a larger model, and is read from that.
func shippedResults(t *testing.T, name string) (all []*experiment.Result) {
	if asset := notebooks.Recordings[name]; asset != "" && name != notebooks.Tour {
		data, err := os.ReadFile("../../web/static/" + asset)
		if err != nil {
			t.Fatal(err)
		}
		bundle, err := recording.ReadBundle(data)
		if err != nil {
			t.Fatal(err)
		}
		for _, cell := range bundle.Link.Cells {
			all = append(all, bundle.Runs[cell].Run.Result)
		}
		return all
	}
	status, stdout, stderr := command("", "run", "../../notebooks/"+name, "--json", "--kept", "--device", "cpu")
	var got struct {
		Cells []struct{ Result *experiment.Result }
	}
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || status != 0 {
		t.Fatal(name, err, stderr)
	}
	for _, cell := range got.Cells {
		all = append(all, cell.Result)
	}
	return all
}
