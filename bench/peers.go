package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	formats = []string{"q8_0", "f16", "bf16", "f32"}
	flashes = []string{"on", "off"}
)

// chosen leaves those of a peer's formats that were asked for.
func (a *arena) chosen(offered ...string) []string {
	return slices.DeleteFunc(offered, func(f string) bool { return !slices.Contains(strings.Split(a.formats, ","), f) })
}

// gguf writes the model's weights for llama.cpp, unless an earlier run has.
func (a *arena) gguf(format string) (path string, _ error) {
	path = a.path(format + ".gguf")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if _, err := a.execute(nil, nil, a.python, "bench/peers/write_gguf.py", a.folder, format, path+".part"); err != nil {
		return "", err
	}
	return path, os.Rename(path+".part", path)
}

// llamaSettings offers llama.cpp in each format, with flash attention and without. The
// arguments that measure gets choose the setting and the threads.
func (a *arena) llamaSettings(measure func(args ...any) (float64, error)) (settings []contestant) {
	if a.llamaCpp == "" {
		return nil
	}
	for _, format := range a.chosen("q8_0", "f16", "bf16") {
		s := rival16
		if format == "q8_0" {
			s = rivalQ8
		}
		for flash := range strings.SplitSeq(a.flash, ",") {
			settings = append(settings, contestant{s, "llama.cpp " + format + ", flash " + flash, func() (float64, error) {
				path, err := a.gguf(format)
				if err != nil {
					return 0, err
				}
				return measure("-m", path, "-fa", flash, "-t", a.threads)
			}})
		}
	}
	return settings
}

func (a *arena) llamaBench(depth, prompt, steps int) []contestant {
	return a.llamaSettings(func(args ...any) (float64, error) {
		var out struct {
			Speed float64 `json:"avg_ts"`
		}
		args = append(args, "-d", depth, "-p", prompt, "-n", steps, "-r", 1, "--no-warmup", "-o", "jsonl")
		_, err := a.execute(&out, nil, filepath.Join(a.llamaCpp, "llama-bench"), args...)
		return out.Speed, err
	})
}

// llamaBatch reads one prompt and copies its entries to each lane, which is not timed.
func (a *arena) llamaBatch(lanes, prompt int) []contestant {
	return a.llamaSettings(func(args ...any) (float64, error) {
		var out struct {
			Speed float64 `json:"speed_tg"`
		}
		args = append(args, "-npl", lanes, "-npp", prompt, "-pps", "-ntg", a.steps, "-c", lanes*(prompt+a.steps+1), "--output-format", "jsonl")
		_, err := a.execute(&out, nil, filepath.Join(a.llamaCpp, "llama-batched-bench"), args...)
		return out.Speed, err
	})
}

func (a *arena) llamaFirstToken(prompt int) []contestant {
	return a.llamaSettings(func(args ...any) (float64, error) {
		args = append(args, "-p", prompt, "-n", 0, "-r", 1, "--no-warmup")
		p, err := a.execute(nil, nil, filepath.Join(a.llamaCpp, "llama-bench"), args...)
		return p.seconds, err
	})
}

// kvpress offers both number formats, as the faster depends on the processor. Its target
// is for the default model: on the other, one timing would take an hour.
func (a *arena) kvpress() (settings []contestant) {
	if a.python == "" || a.name != "default" || a.command(a.python, "-c", "import importlib.metadata as m; m.version('kvpress')").Run() != nil {
		return nil
	}
	for _, format := range a.chosen("f32", "bf16") {
		settings = append(settings, contestant{rival16, "kvpress " + format, func() (elapsed float64, err error) {
			_, err = a.execute(&elapsed, nil, a.python, "bench/peers/kvpress_comparison.py", filepath.Join(a.folder, "config.json"), format, a.threads)
			return elapsed, err
		}})
	}
	return settings
}
