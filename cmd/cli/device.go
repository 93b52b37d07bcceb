package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/gpu"
)

type deviceFlags struct {
	device  string
	threads int
	weights weightsFlag
}

// weightsFlag is empty unless 8-bit weights were asked for.
type weightsFlag string

func (w *weightsFlag) String() string { return string(*w) }
func (*weightsFlag) Type() string     { return "q8" }

func (w *weightsFlag) Set(value string) error {
	if !strings.EqualFold(value, "q8") {
		return errors.New("give q8, or leave it out for the checkpoint's own")
	}
	*w = "q8"
	return nil
}

// or gives the flag if it was set, and else what a file asks for.
func (w *weightsFlag) or(weights string) string { return cmp.Or(string(*w), weights) }

func addDeviceFlags(cmd *cobra.Command) *deviceFlags {
	f := &deviceFlags{}
	cmd.Flags().StringVar(&f.device, "device", "auto", "auto, cpu, cuda, or cuda:N for card N")
	cmd.Flags().IntVar(&f.threads, "threads", 0, "CPU threads; 0 uses every core")
	cmd.Flags().Var(&f.weights, "weights", "round the weights to 8 bits: much faster, and a slightly different model")
	return f
}

func (f *deviceFlags) open(stderr io.Writer) (backend.Backend, error) {
	if f.threads < 0 || f.threads > 1024 {
		return nil, experiment.Invalidf("--threads is %d; give 1 to 1024, or 0 for every core", f.threads)
	}
	cpu := engine.CPU(f.threads)
	switch name := strings.ToLower(f.device); {
	case name == "auto":
		chosen, reason := chooseDevice(cpu, stderr)
		fmt.Fprintf(stderr, "device: %s, because %s\n", chosen.Name(), reason)
		return chosen, nil
	case name == "cpu":
		return cpu, nil
	case name == "cuda":
		return openCard("0", cpu, stderr)
	case strings.HasPrefix(name, "cuda:"):
		return openCard(strings.TrimPrefix(name, "cuda:"), cpu, stderr)
	case name == "gpu":
		return nil, experiment.Invalidf("unknown device %q; NVIDIA cards are called cuda", f.device)
	}
	return nil, experiment.Unknown("device", f.device, []string{"auto", "cpu", "cuda"})
}

// openCard never falls back to the CPU.
func openCard(number string, cpu backend.Backend, stderr io.Writer) (backend.Backend, error) {
	ordinal, err := strconv.ParseUint(number, 10, 16)
	if err != nil {
		return nil, experiment.Invalidf("%q is no card's number; give one that kvlab doctor lists, as in cuda:0", number)
	}
	driver, err := gpu.Find()
	if err != nil {
		return nil, fmt.Errorf("cannot use CUDA: %w", err)
	}
	if last := len(driver.Cards) - 1; int(ordinal) > last {
		return nil, experiment.Invalidf("there is no cuda:%d; the last card is cuda:%d", ordinal, last)
	}
	return startCard(int(ordinal), cpu, stderr)
}

// startCard opens a card, and explains the wait if the driver takes long over the kernels.
func startCard(ordinal int, cpu backend.Backend, stderr io.Writer) (backend.Backend, error) {
	compiled := make(chan error, 1)
	go func() { compiled <- gpu.Compile(ordinal) }()
	for patience := time.After(2 * time.Second); ; {
		select {
		case <-patience:
			fmt.Fprintf(stderr, "cuda:%d: the driver is compiling the kernels, as it does once after kvlab or the driver has changed\n", ordinal)
		case err := <-compiled:
			if err != nil {
				return nil, err
			}
			return gpu.Open(ordinal, cpu)
		}
	}
}

var errEmulated = errors.New("it is emulated")

// chooseDevice takes the first real card that passes its check, or else the CPU.
func chooseDevice(cpu backend.Backend, stderr io.Writer) (chosen backend.Backend, reason string) {
	driver, err := gpu.Find()
	if err != nil {
		return cpu, err.Error()
	}
	var passedOver []string
	for ordinal, card := range driver.Cards {
		err = errEmulated
		if !card.Emulated {
			chosen, err = startCard(ordinal, cpu, stderr)
		}
		if err == nil {
			return chosen, strings.Join(append(passedOver, "it is the first GPU to pass its check"), "; ")
		}
		passedOver = append(passedOver, fmt.Sprintf("cuda:%d was passed over: %v", ordinal, err))
	}
	return cpu, strings.Join(passedOver, "; ")
}
