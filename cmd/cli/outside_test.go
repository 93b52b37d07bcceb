package cli

import (
	"flag"
	"os"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// outsideMain is the whole of another program's main function.
func outsideMain() {
	policy.Register(policy.Definition{
		Card: experiment.Card{Name: "loud", When: "step", Idea: "Keeps long values."},
		New: policy.Fixed(policy.Scorer{
			Needs: policy.ValueNorm,
			Score: func(h *policy.Head, score []float32) { copy(score, h.ValueNorm) },
		}),
	})
	os.Args = append([]string{"mylab"}, flag.Args()...)
	Main("mylab 1")
}

func TestAnOutsideMainHasStudiesAndWorkers(t *testing.T) {
	t.Setenv("KVLAB_TEST_OUTSIDE", "1") // child processes have the policy, and this one does not
	path, alone, out := writeStudy(t, 4, "max_tokens: 3\nlatency_items: 0\nbudgets: [24]\npolicies: [loud]"), t.TempDir(), t.TempDir()
	startStudyProcess(t, "study", path, "--out", alone, "--threads", "1").awaitExit(t, 0)

	coordinator, join, _ := startCoordinator(t, path, out, "127.0.0.1:0", "--no-work", "--lease", "1s")
	if _, stderr := studyCLI(t, 2, join...); !strings.Contains(stderr, "same program") {
		t.Errorf("a worker that lacks the policy: %s", stderr)
	}
	startStudyProcess(t, join...).awaitExit(t, 0)
	coordinator.awaitExit(t, 0)
	if results := perItem(t, out); failedOutputs(out) > 0 || !strings.Contains(results, "loud") || results != perItem(t, alone) {
		t.Errorf("the worker's results have %d failures, or differ from those of one process", failedOutputs(out))
	}
}
