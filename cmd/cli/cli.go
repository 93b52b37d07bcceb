// Package cli is kvlab's command line. A program that registers policies of its own
// and then calls Main has all of it: runs, studies, the server and workers.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
)

// version is what Main was given.
var version = "devel"

// subcommands is filled by each subcommand's file.
var subcommands []func() *cobra.Command

// errGateMissed means that a check which the user asked for did not pass.
var errGateMissed = errors.New("the check did not pass")

// Exit statuses.
const (
	exitFailed     = 1
	exitBadInput   = 2
	exitGateMissed = 3
)

// Main runs the command that os.Args names, and exits with its status.
// programVersion is what --version prints.
func Main(programVersion string) {
	version = programVersion
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kvlab",
		Short: "Compare KV-cache eviction policies on a real language model",
		Long: "kvlab runs a language model under several KV-cache eviction policies at once, shows what each\n" +
			"one forgets, and says with a stated confidence which of them is safe on your tasks.\n\n" +
			"Exit status: 0 done, 1 failed, 2 bad input, 3 a gate asked for with --check was missed.",
		Example: "  kvlab serve\n" +
			`  kvlab run --prompt "Why is the sky blue?" --policy full --policy h2o --budget 25%`,
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, sub := range subcommands {
		root.AddCommand(sub())
	}
	return root
}

// execute runs a command line and returns its exit status.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// An error from before the command starts is about its name, flags or arguments.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case !started:
		err = experiment.Invalidf("%v\nSee %s --help", err, cmd.CommandPath())
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	_, _ = fmt.Fprintln(stderr, "kvlab:", printable(err.Error()))
	switch {
	case errors.Is(err, errGateMissed):
		return exitGateMissed
	case experiment.IsInvalid(err):
		return exitBadInput
	}
	return exitFailed
}
