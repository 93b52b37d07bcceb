package cli

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// TestStudyProcess is no test. It lets the tests run kvlab as a process that can be killed.
func TestStudyProcess(t *testing.T) {
	if os.Getenv("KVLAB_TEST_PROCESS") == "" {
		t.Skip("runs only as a child of other tests")
	}
	if os.Getenv("KVLAB_TEST_OUTSIDE") != "" {
		outsideMain()
	}
	os.Exit(execute(t.Context(), flag.Args(), os.Stdin, os.Stdout, os.Stderr))
}

type studyProcess struct {
	*exec.Cmd
	logPath string
	ended   chan struct{}
}

func startStudyProcess(t testing.TB, args ...string) *studyProcess {
	t.Helper()
	p := &studyProcess{logPath: filepath.Join(t.TempDir(), "log"), ended: make(chan struct{})}
	file, err := os.Create(p.logPath)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	p.Cmd = exec.CommandContext(t.Context(), os.Args[0], append([]string{"-test.run=^TestStudyProcess$", "--"}, args...)...)
	p.Env, p.Stdout, p.Stderr = append(os.Environ(), "KVLAB_TEST_PROCESS=1", "KVLAB_CLUSTER_TOKEN="), file, file
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.Wait() // the state says how it ended
		close(p.ended)
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *studyProcess) kill() {
	_ = p.Process.Kill() // it may have ended
	<-p.ended
}

func (p *studyProcess) output() string {
	data, _ := os.ReadFile(p.logPath) // only for messages and polling
	return string(data)
}

// await polls until the condition holds, and reports false if the process ends first.
func (p *studyProcess) await(t testing.TB, condition func() bool) bool {
	t.Helper()
	for timeout, said := time.After(5*time.Minute), ""; !condition(); {
		select {
		case <-p.ended:
			return condition()
		case <-timeout:
			if p.output() == said {
				t.Fatalf("%v is stuck:\n%s", p.Args, said)
			}
			timeout, said = time.After(5*time.Minute), p.output()
		case <-time.After(5 * time.Millisecond):
		}
	}
	return true
}

func (p *studyProcess) awaitOutput(t testing.TB, text string) {
	t.Helper()
	if !p.await(t, func() bool { return strings.Contains(p.output(), text) }) {
		t.Fatalf("%v ended without saying %q:\n%s", p.Args, text, p.output())
	}
}

func (p *studyProcess) awaitExit(t testing.TB, status int) {
	t.Helper()
	p.await(t, func() bool { return false })
	if p.ProcessState.ExitCode() != status {
		t.Fatalf("%v: %v, not status %d:\n%s", p.Args, p.ProcessState, status, p.output())
	}
}

// savedItems counts the item records in a study's log.
func savedItems(dir string) int {
	data, _ := os.ReadFile(filepath.Join(dir, "log.jsonl")) // none before it is made
	return bytes.Count(data, []byte(`"outputs":`))
}

const sampledArms = "policies: [h2o, random]\nbudgets: [75%, 25%]\ntemperature: 0.8\nmax_tokens: 12\nlatency_items: 1\n"

func TestStudySurvivesBeingKilled(t *testing.T) {
	t.Parallel()
	const items = 80
	path, whole, out := writeStudy(t, items, sampledArms), t.TempDir(), t.TempDir()
	studyCLI(t, 0, "study", path, "--out", whole, "--threads", "1")
	random, midway := rand.New(rand.NewPCG(1, 2)), 0
	for before := 0; before < items; before = savedItems(out) {
		p := startStudyProcess(t, "study", path, "--out", out, "--threads", "1", "--parallel", "3")
		target := before + random.IntN(12)
		p.await(t, func() bool { return savedItems(out) >= target })
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		p.kill()
		if p.ProcessState.ExitCode() > 0 || savedItems(out) < target && target <= items {
			t.Fatalf("%v with %d items saved:\n%s", p.ProcessState, savedItems(out), p.output())
		}
		if savedItems(out) < items {
			midway++
		}
	}
	studyCLI(t, 0, "study", path, "--out", out)
	if midway < 3 || savedItems(out) != items || perItem(t, out) != perItem(t, whole) {
		t.Errorf("after %d kills midway, %d records of %d items differ from an unbroken run's", midway, savedItems(out), items)
	}
}

var joinCommand = regexp.MustCompile(`kvlab (worker --join nats://(\S+) .*)\n`)

// startCoordinator returns the arguments that it tells workers to use, and its address.
func startCoordinator(t testing.TB, path, out, addr string, more ...string) (p *studyProcess, join []string, bound string) {
	t.Helper()
	p = startStudyProcess(t, append([]string{"study", path, "--out", out, "--cluster", "--listen", addr, "--threads", "1"}, more...)...)
	p.awaitOutput(t, "cluster.token\n")
	m := joinCommand.FindStringSubmatch(p.output())
	return p, append(strings.Fields(m[1]), "--threads=1"), m[2]
}

func TestStudyOnThreeWorkersWithOneKilledAndTheCoordinatorRestarted(t *testing.T) {
	t.Parallel()
	const items = 240
	path, whole, out := writeStudy(t, items, sampledArms), t.TempDir(), t.TempDir()
	studyCLI(t, 0, "study", path, "--out", whole, "--threads", "1")
	coordinator, join, addr := startCoordinator(t, path, out, "127.0.0.1:0", "--no-work", "--lease", "1s")

	if _, stderr := studyCLI(t, 2, append(join, "--model", "../../testdata/reference/qwen2")...); !strings.Contains(stderr, "its weights") {
		t.Errorf("a worker with other weights: %s", stderr)
	}
	var workers []*studyProcess
	for range 3 {
		workers = append(workers, startStudyProcess(t, join...))
	}
	for _, w := range workers {
		w.awaitOutput(t, "Joining study")
	}
	joined := savedItems(out)
	coordinator.await(t, func() bool { return savedItems(out) >= joined+20 })
	workers[0].kill()
	coordinator.await(t, func() bool { return savedItems(out) >= joined+50 })
	coordinator.kill()
	if savedItems(out) >= items {
		t.Fatal("the study ended before anything could go wrong")
	}

	coordinator, _, _ = startCoordinator(t, path, out, addr, "--no-work", "--lease", "1s")
	for _, p := range []*studyProcess{coordinator, workers[1], workers[2]} {
		p.awaitExit(t, 0)
	}
	if savedItems(out) != items || perItem(t, out) != perItem(t, whole) {
		t.Errorf("%d records of %d items differ from those of one machine", savedItems(out), items)
	}
	token, err := os.ReadFile(filepath.Join(out, "cluster.token"))
	if err != nil || strings.Contains(coordinator.output()+workers[1].output(), strings.TrimSpace(string(token))) {
		t.Errorf("the token is printed, or lost: %v", err)
	}
}

func TestStudyCoordinatorWorksToo(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	studyCLI(t, 0, "study", writeStudy(t, 4, sampledArms), "--out", out, "--cluster", "--listen", "127.0.0.1:0", "--threads", "1")
	if savedItems(out) != 4 {
		t.Errorf("%d of 4 items ran", savedItems(out))
	}
}
