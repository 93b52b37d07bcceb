package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/internal/cluster"
	"kvlab/internal/textfile"
)

func init() { subcommands = append(subcommands, newWorkerCommand) }

// workerSlots fills a batch without hoarding the last items of a study.
const workerSlots = 4

// accessFlags say how to reach a cluster. The token is no flag, since any user of a
// machine can read a command line.
type accessFlags struct {
	cluster.Access
	tokenFile string
}

func (f *accessFlags) add(cmd *cobra.Command, joinHelp string) {
	flags := cmd.Flags()
	flags.StringVar(&f.URL, "join", "", joinHelp)
	flags.StringVar(&f.tokenFile, "token-file", "", "`file` that holds the cluster's token (default: $KVLAB_CLUSTER_TOKEN)")
	flags.StringVar(&f.Queue, "queue", cluster.DefaultQueue, "`name` that keeps studies on one NATS server apart")
	flags.BoolVar(&f.Plaintext, "plaintext", false, "allow a NATS server without TLS on another machine")
	flags.DurationVar(&f.Patience, "wait", 10*time.Minute, "how long to wait for a server that is away")
}

func (f *accessFlags) readToken() error {
	token := os.Getenv("KVLAB_CLUSTER_TOKEN")
	if f.tokenFile != "" {
		data, err := os.ReadFile(f.tokenFile)
		if err != nil {
			return experiment.Invalidf("cannot read the token: %v", err)
		}
		token = string(data)
	}
	f.Token = strings.TrimSpace(textfile.Decode(token))
	return nil
}

type workerFlags struct {
	accessFlags
	model    string
	parallel int
	device   *deviceFlags
}

func newWorkerCommand() *cobra.Command {
	var f workerFlags
	cmd := &cobra.Command{
		Use:   "worker --join URL",
		Short: "Lend this machine, or one card, to a study that runs with --cluster",
		Long: `Take items from a study that runs with --cluster, until the study is done.

The worker needs the study's token, the same weights, and the same kvlab on the same
kind of device. It needs neither the study's file nor its data. It may be stopped at
any time: its items go to other workers.`,
		Example: `  kvlab worker --join nats://lab1:4222 --token-file big.out/cluster.token
  kvlab worker --join nats://lab1:4222 --device cuda:1 --model /models/llama`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.add(cmd, "`URL` of the study's NATS server")
	cmd.Flags().StringVar(&f.model, "model", "", "where the study's model is on this machine (default: as the study names it)")
	cmd.Flags().IntVar(&f.parallel, "parallel", workerSlots, "items that share a batch")
	f.device = addDeviceFlags(cmd)
	return cmd
}

func (f *workerFlags) run(cmd *cobra.Command) error {
	switch {
	case f.URL == "":
		return experiment.Invalidf("a worker needs a study to join; give --join nats://HOST:PORT")
	case f.parallel < 1 || f.parallel > itemsInFlight:
		return experiment.Invalidf("--parallel is %d; give 1 to %d", f.parallel, itemsInFlight)
	}
	if err := f.readToken(); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Waiting up to %s for a study.\n", f.Patience)
	w, err := cluster.Join(cmd.Context(), f.Access)
	if err != nil {
		return err
	}
	defer w.Close()
	f.device.weights = weightsFlag(f.device.weights.or(w.Notice.Rounding))
	m, err := loadForStudy(cmd, cmp.Or(f.model, w.Notice.Model), f.device)
	if err != nil {
		return err
	}
	defer m.Close()
	fmt.Fprintf(cmd.ErrOrStderr(), "Joining study %q on %s.\n", w.Notice.Study, m.Device())
	done, err := workFor(cmd.Context(), w, m, f.parallel)
	if err != nil && cmd.Context().Err() == nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "This worker ran %d items.\n", done)
	return nil
}

// workFor runs a study's items on a model, and returns how many it ran.
func workFor(ctx context.Context, w *cluster.Worker, m *engine.Model, slots int) (int64, error) {
	weights, err := m.Digest()
	if err != nil {
		return 0, err
	}
	var done atomic.Int64
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = w.Work(ctx, weights, m.Numerics(), slots, func(ctx context.Context, job []byte) ([]byte, error) {
		result, err := study.Work(ctx, m, job)
		if err == nil {
			done.Add(1)
		} else if errors.Is(err, backend.ErrLost) || errors.Is(err, study.ErrOtherProgram) {
			stop(err) // which hands the items back, where it would else fail all that are queued
		}
		return result, err
	})
	return done.Load(), err
}
