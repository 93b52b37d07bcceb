//go:build linux && !nogpu

package gpu_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
	"kvlab/gpu/internal/standin"
	"kvlab/internal/reference"
)

const checkpoints = "../testdata/reference"

// With KVLAB_TEST_DRIVER=system, the tests leave the library path as it is.
var onSystemDriver = os.Getenv("KVLAB_TEST_DRIVER") == "system"

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "kvlab-gpu"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

// binary is the kvlab that KVLAB_TEST_BINARY names, or else a fresh build.
var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("KVLAB_TEST_BINARY"); path != "" {
		return path, nil
	}
	path := filepath.Join(scratch, "kvlab")
	if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", path, "kvlab/cmd/kvlab").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
})

// onStandIn is the environment in which kvlab finds a stand-in around some kernels.
func onStandIn(t *testing.T, kernels string, flags ...string) string {
	t.Helper()
	if onSystemDriver {
		t.Skip("this test needs the stand-in")
	}
	dir, err := standin.Build(kernels, flags...)
	if errors.Is(err, standin.ErrUnavailable) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	return "LD_LIBRARY_PATH=" + dir
}

type outcome struct {
	stdout, stderr string
	status         int
}

func kvlab(t *testing.T, env []string, stdin string, args ...string) outcome {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), strings.NewReader(stdin), &stdout, &stderr
	err = cmd.Run()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func runOn(t *testing.T, device string, env ...string) outcome {
	t.Helper()
	return kvlab(t, env, "{model: "+checkpoints+"/llama, tokens: [1, 2, 3], max_tokens: 2}", "run", "--json", "--device", device, "-")
}

func (o outcome) expect(t *testing.T, status int, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if o.status != status || !strings.Contains(o.stdout+o.stderr, text) {
			t.Fatalf("want status %d and %q, got status %d and:\n%s%.2000s", status, text, o.status, o.stdout, o.stderr)
		}
	}
}

func (o outcome) expectOneLine(t *testing.T, status int, text string) {
	t.Helper()
	o.expect(t, status, text)
	if o.stdout != "" || strings.Count(o.stderr, "\n") != 1 {
		t.Errorf("want one line and no result, got:\n%s%s", o.stdout, o.stderr)
	}
}

func TestReferenceCasesOnCUDA(t *testing.T) {
	var env []string
	if !onSystemDriver {
		env = append(env, onStandIn(t, kernel.Source()))
	}
	byModel := map[string][]reference.Case{}
	for _, set := range reference.Sets {
		cases, err := reference.Cases(filepath.Join(checkpoints, set))
		if err != nil || len(cases) == 0 {
			t.Fatal("no cases:", err)
		}
		for _, c := range cases {
			name := filepath.Base(c.Spec.Model)
			if !testing.Short() || set == "." && len(byModel[name]) == 0 {
				byModel[name] = append(byModel[name], c)
			}
		}
	}
	for name, cases := range byModel {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for i, result := range runAsNotebook(t, env, cases) {
				if err := cases[i].Check(result.Lanes[0]); err != nil || !strings.HasPrefix(result.Device, "cuda:0 (") {
					t.Errorf("%s on %q: %v", cases[i].Name, result.Device, err)
				}
			}
		})
	}
}

// runAsNotebook takes one process for all the cases, and so one check of the card.
func runAsNotebook(t *testing.T, env []string, cases []reference.Case) (results []experiment.Result) {
	t.Helper()
	var notebook strings.Builder
	for _, c := range cases {
		spec, err := json.Marshal(c.Spec)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(&notebook, "```experiment\n%s\n```\n\n", spec)
	}
	o := kvlab(t, env, notebook.String(), "run", "--device", "cuda", "--json", "--kept", "-")
	var printed struct {
		Cells []struct{ Result experiment.Result }
	}
	if err := json.Unmarshal([]byte(o.stdout), &printed); err != nil || o.status != 0 || len(printed.Cells) != len(cases) {
		t.Fatalf("status %d, with %d results for %d cases: %s", o.status, len(printed.Cells), len(cases), o.stderr)
	}
	for _, cell := range printed.Cells {
		results = append(results, cell.Result)
	}
	return results
}

func TestWithoutADriver(t *testing.T) {
	if _, err := cuda.System(); err == nil || !strings.HasPrefix(err.Error(), "no NVIDIA driver") {
		t.Skip("this machine has an NVIDIA driver")
	}
	runOn(t, "cuda").expectOneLine(t, 1, "cannot use CUDA: no NVIDIA driver was found")
	runOn(t, "auto").expect(t, 0, "device: cpu (", "because no NVIDIA driver was found", `"cpu (`)
	kvlab(t, nil, "", "doctor").expect(t, 0, "no NVIDIA driver was found", "takes cpu (")
}

func TestAutoNeverTakesTheStandIn(t *testing.T) {
	runOn(t, "auto", onStandIn(t, kernel.Source())).expect(t, 0, "device: cpu (", "cuda:0 was passed over: it is emulated")
}

func TestTheProductHoldsNoStandIn(t *testing.T) {
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	program, err := os.ReadFile(path)
	if err != nil || !bytes.Contains(program, []byte(kernel.PTX)) || bytes.Contains(program, []byte("standinSet")) {
		t.Errorf("want a program with the PTX and without the stand-in's source (%v)", err)
	}
}

func TestASlowCompilationIsExplained(t *testing.T) {
	t.Parallel()
	env := []string{onStandIn(t, kernel.Source()), "STANDIN_compile_ms=2500", "STANDIN_memory=1000000"}
	runOn(t, "cuda", env...).expect(t, 1, "cuda:0: the driver is compiling the kernels")
}

func TestPickingACard(t *testing.T) {
	env := []string{onStandIn(t, kernel.Source()), "STANDIN_cards=2"}
	runOn(t, "cuda:1", env...).expect(t, 0, `"cuda:1 (stand-in, emulated on the CPU)"`)
	runOn(t, "cuda:2", env...).expectOneLine(t, 2, "there is no cuda:2; the last card is cuda:1")
	for _, device := range []string{"cuda:", "cuda:-1", "cuda:x", "cuda:99999999999999999999"} {
		runOn(t, device, env...).expectOneLine(t, 2, "is no card's number")
	}
	runOn(t, "gpu", env...).expectOneLine(t, 2, "called cuda")
	runOn(t, "cude", env...).expectOneLine(t, 2, "cuda")
}

func TestDoctor(t *testing.T) {
	cache := t.TempDir()
	repo := filepath.Join(cache, "models--tiny--llama")
	const commit = "0123456789012345678901234567890123456789"
	if err := errors.Join(
		os.CopyFS(filepath.Join(repo, "snapshots", commit), os.DirFS(checkpoints+"/llama")),
		os.Mkdir(filepath.Join(repo, "refs"), 0o755),
		os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(commit), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	env := []string{onStandIn(t, kernel.Source()), "HF_HUB_CACHE=" + cache}
	kvlab(t, env, "", "doctor").expect(t, 0, "features: ", cache, "tiny/llama, 5", "will be downloaded", "supports CUDA 12.0",
		"emulated on the CPU, compute capability 8.0, 512.0 MiB", "agrees with the CPU", "ptx-"+kernel.Digest(), "takes cpu (")
}

func TestStartUpErrorsAreExplained(t *testing.T) {
	library := onStandIn(t, kernel.Source())
	for setting, want := range map[string]string{
		"init_error=34":    "the toolkit's stub",
		"init_error=100":   "sees no GPU",
		"init_error=803":   "reboot after a driver update",
		"init_error=12345": "the NVIDIA driver failed (cuInit gave",
		"cards=0":          "sees no GPU",
		"version=11080":    "supports only CUDA 11.8; install NVIDIA driver 525",
		"major=7":          "compute capability 7.0, and kvlab needs 8.0",
		"module_error=218": "): line 1: refused",
		"module_error=221": "PTX compiler",
		"module_error=222": "too old for kvlab's kernels",
		"module_error=223": "unset CUDA_DISABLE_PTX_JIT",
		"memory=1000000":   "too full even for its check; nvidia-smi shows",
	} {
		t.Run(setting, func(t *testing.T) {
			env := []string{library, "STANDIN_" + setting}
			runOn(t, "cuda", env...).expectOneLine(t, 1, want)
			if o := kvlab(t, env, "", "doctor"); !strings.Contains(o.stdout, want) || (o.status == 1) != strings.Contains(o.stdout, "cannot be used") {
				t.Errorf("doctor ended with %d and said:\n%s", o.status, o.stdout)
			}
		})
	}
}

// Each fault is planted in the kernels' source, and switched on by the environment.
func TestPlantedFaultsGiveNoResult(t *testing.T) {
	faults := []struct {
		name, right, wrong string
		status             int
		want               string
	}{
		{"BARRIER", "sync_block(); // all scores are in", "if (!FAULT) sync_block();", 1, "failed its check against the CPU"},
		{"DIVERGENCE", "sync_block(); // the panel is full", "if (!FAULT || threadIdx.x < 32) sync_block();", 1, "719"},
		{"MISALIGNMENT", "as<float2>(p);", "as<float2>(p + FAULT);", 1, "716"},
		{"OVERRUN", "x[i] * factor * weight[i]);", "x[i] * factor * weight[i + FAULT]);", 2, "SIGSEGV"},
		{"HEAD_16", "{ prefill<16>(s, p, b); }", "{ b.scale *= 1 + FAULT; prefill<16>(s, p, b); }", 1, "failed its check against the CPU"},
	}
	source := kernel.Source()
	for _, f := range faults {
		if strings.Count(source, f.right) != 1 {
			t.Fatalf("the kernels do not have %q exactly once", f.right)
		}
		flag := "planted_" + f.name
		source = fmt.Sprintf("static const int %s = !!getenv(%q);\n", flag, "PLANT_"+f.name) +
			strings.Replace(source, f.right, strings.ReplaceAll(f.wrong, "FAULT", flag), 1)
	}
	library := onStandIn(t, source, "-O1")
	runOn(t, "cuda", library).expect(t, 0, "emulated")
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			o := runOn(t, "cuda", library, "PLANT_"+f.name+"=1")
			o.expect(t, f.status, f.want)
			if o.stdout != "" {
				t.Errorf("there is a result: %s", o.stdout)
			}
		})
	}
}
