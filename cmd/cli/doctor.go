package cli

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/cpu"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/gpu"
)

func init() { subcommands = append(subcommands, newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	var model string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Report on the CPU, the GPUs and the model cache, or on one model",
		Long: "Reports the CPU's features, the model cache, the NVIDIA driver and its cards, and explains why a\n" +
			"GPU cannot be used. Each card runs a tiny model, and must agree with the CPU.\n\n" +
			"Having no GPU is not a failure. A card that cannot be used gives exit status 1.\n\n" +
			"With --model it says instead, from the config alone, whether that model runs and what memory it\n" +
			"needs. One that does not run gives exit status 2.",
		Example: "  kvlab doctor\n  kvlab doctor --model HuggingFaceTB/SmolLM3-3B\n  KVLAB_CUDA_DEBUG=1 kvlab doctor    # name the kernel that fails",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d := doctor{cmd.OutOrStdout()}
			if model != "" {
				return d.examineModel(cmd, model)
			}
			return d.examine()
		},
	}
	cmd.Flags().StringVar(&model, "model", "", "a hub id or a folder to report on; only its config.json is downloaded")
	return cmd
}

type doctor struct{ out io.Writer }

// say prints at once, so that a driver that hangs leaves the lines before it.
func (d doctor) say(label, format string, args ...any) {
	fmt.Fprintf(d.out, "%-9s %s\n", label, printable(fmt.Sprintf(format, args...)))
}

func (d doctor) examine() error {
	host := engine.CPU(0)
	d.say("kvlab", "%s, %s/%s, %s", version, runtime.GOOS, runtime.GOARCH, runtime.Version())
	d.say("cpu", "%s; features: %s", strings.Trim(strings.TrimPrefix(host.Name(), "cpu"), " ()"), cpuFeatures())
	d.models(engine.CacheDir())
	err := d.cards()
	chosen, _ := chooseDevice(host, d.out)
	d.say("auto", "takes %s", chosen.Name())
	return err
}

func cpuFeatures() string {
	var names []string
	for _, f := range []struct {
		name    string
		present bool
	}{
		{"AVX2", cpu.X86.HasAVX2}, {"FMA", cpu.X86.HasFMA}, {"AVX-512", cpu.X86.HasAVX512F}, {"NEON", runtime.GOARCH == "arm64"},
	} {
		if f.present {
			names = append(names, f.name)
		}
	}
	if names == nil {
		return "none of AVX2, AVX-512 and NEON"
	}
	return strings.Join(names, ", ")
}

func (d doctor) models(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		d.say("models", "%v; set HF_HOME to a folder that you can write", err)
		return
	}
	d.say("models", "%s", dir)
	for _, entry := range entries {
		folder, isModel := strings.CutPrefix(entry.Name(), "models--")
		if id := strings.Replace(folder, "--", "/", 1); isModel && engine.Local(id) {
			d.say("", "%s, %s", id, formatBytes(folderBytes(filepath.Join(dir, entry.Name()))))
		}
	}
	if !engine.Local(experiment.DefaultModel) {
		d.say("", "the default, %s, will be downloaded on first use", experiment.DefaultModel)
	}
}

// folderBytes leaves out links, which point at files that it counts, and what it cannot read.
func folderBytes(dir string) (total int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		return nil
	})
	return total
}

func (d doctor) cards() error {
	driver, absent := gpu.Find()
	if absent != nil {
		d.say("driver", "%v", absent)
	} else {
		d.say("driver", "supports CUDA %s", driver.CUDA)
	}
	failed := 0
	for ordinal, card := range driver.Cards {
		d.say(fmt.Sprint("cuda:", ordinal), "%s, compute capability %s, %s", card.Name, card.Capability, formatBytes(card.Bytes))
		if b, err := startCard(ordinal, engine.CPU(0), d.out); err != nil {
			d.say("", "cannot be used: %v", err)
			failed++
		} else {
			d.say("", "agrees with the CPU (%s)", b.Numerics())
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d cards cannot be used", failed, len(driver.Cards))
	}
	return nil
}
