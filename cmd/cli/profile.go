package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
	"kvlab/internal/textfile"
)

func init() { subcommands = append(subcommands, newProfileCommand) }

type profileFlags struct {
	engine.ProfileOptions
	out, model string
	device     *deviceFlags
}

func newProfileCommand() *cobra.Command {
	var f profileFlags
	cmd := &cobra.Command{
		Use:   "profile FILE --out FILE",
		Short: "Measure which of a model's heads need their cache",
		Long: `Read sample text, and write a profile of the model: the statistics of each head's
queries, and how far the output moves when that head alone is starved.

A policy with allocation: {profile: FILE} spends its budget by it, and triattention takes
its queries from it. Give plain text like that of your prompts. A FILE of - is standard input.`,
		Example: `  kvlab profile sample.txt --out heads.json
  kvlab run --prompt "Why is the sky blue?" --budget 64 --policy 'h2o:allocation={profile: heads.json}'`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.out, "out", "", "`file` for the profile")
	flags.StringVar(&f.model, "model", experiment.DefaultModel, "hub id or folder")
	flags.IntVar(&f.Passages, "passages", 0, "the most passages to take from the text (default 4)")
	flags.IntVar(&f.Length, "length", 0, "tokens in each passage (default 1024)")
	f.device = addDeviceFlags(cmd)
	return cmd
}

func (f *profileFlags) run(cmd *cobra.Command, path string) error {
	sample, err := readInput(cmd, path)
	if err != nil {
		return err
	}
	if err := f.checkOut(); err != nil {
		return err
	}
	m, err := loadForStudy(cmd, f.model, f.device)
	if err != nil {
		return err
	}
	defer m.Close()
	status := newStatusLine(cmd.ErrOrStderr())
	f.Progress = status.show
	profile, err := m.Profile(cmd.Context(), strings.ReplaceAll(string(textfile.Decode(sample)), "\r\n", "\n"), f.ProfileOptions)
	status.clear()
	if err != nil {
		return err
	}
	data, err := json.Marshal(profile)
	if err != nil {
		return err
	}
	if err := os.WriteFile(f.out, append(data, '\n'), 0o666); err != nil {
		return err
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), printable(profileSummary(profile, f.out)))
	return err
}

// checkOut finds a mistake before minutes are spent, and keeps any file but a profile from being overwritten.
func (f *profileFlags) checkOut() error {
	if f.out == "" {
		return experiment.Invalidf("the profile needs a file; give --out heads.json")
	}
	if folder, err := os.Stat(filepath.Dir(f.out)); err != nil || !folder.IsDir() {
		return experiment.Invalidf("there is no folder %s; create it, or give another --out", filepath.Dir(f.out))
	}
	if info, err := os.Stat(f.out); err != nil || info.Size() == 0 && !info.IsDir() {
		return nil
	}
	old, _ := os.ReadFile(f.out) // what cannot be read is no profile
	if _, err := policy.ParseProfile(old); err != nil {
		return experiment.Invalidf("%s exists and is not a profile; remove it, or give another --out", f.out)
	}
	return nil
}

// profileSummary names the heads that matter most.
func profileSummary(p *policy.Profile, path string) string {
	const shown = 5
	divergences, kvHeads := slices.Concat(p.Sensitivity...), len(p.Sensitivity[0])
	heads := make([]int, len(divergences))
	for head := range heads {
		heads[head] = head
	}
	slices.SortStableFunc(heads, func(a, b int) int { return cmp.Compare(divergences[b], divergences[a]) })
	var text strings.Builder
	fmt.Fprintf(&text, "%s has the profile of %s, from %d tokens.\n\nlayer  KV head  KL when starved\n", path, p.Model, p.Tokens)
	for _, head := range heads[:min(shown, len(heads))] {
		fmt.Fprintf(&text, "%5d  %7d  %.3g\n", head/kvHeads, head%kvHeads, divergences[head])
	}
	fmt.Fprintf(&text, "The median of all %d heads is %.3g.\n", len(heads), divergences[heads[len(heads)/2]])
	return text.String()
}
