package cli

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/engine/study/report"
	"kvlab/internal/cluster"
)

// coordinatorFlags are those with which a study hands its items to workers.
type coordinatorFlags struct {
	accessFlags
	embedded, noWork bool
	listen           string
	lease            time.Duration
}

// itemsInFlight keeps some dozens of workers busy.
const itemsInFlight = 256

func (f *coordinatorFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.embedded, "cluster", false, "hand the items to workers, through a NATS server inside this process")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:4222", "`address` of that server")
	flags.BoolVar(&f.noWork, "no-work", false, "leave all items to the workers")
	flags.DurationVar(&f.lease, "lease", cluster.DefaultLease, "how long a silent worker keeps an item")
	f.accessFlags.add(cmd, "hand the items to workers through the existing NATS server at this `URL`")
}

func (f *coordinatorFlags) wanted() bool { return f.embedded || f.URL != "" }

func (f *coordinatorFlags) validate(cmd *cobra.Command) error {
	for _, name := range []string{"listen", "no-work", "lease", "token-file", "queue", "plaintext", "wait"} {
		if cmd.Flags().Changed(name) && !f.wanted() {
			return experiment.Invalidf("--%s is for a cluster; add --cluster, or remove it", name)
		}
	}
	if f.lease < time.Second {
		return experiment.Invalidf("--lease is %s; give 1s or more", f.lease)
	}
	return nil
}

// run is Study.Run with the items computed by workers.
func (f *coordinatorFlags) run(cmd *cobra.Command, s *study.Study, m *engine.Model, store study.Store, dir string, o study.Options) (*report.Report, error) {
	if err := f.readToken(); err != nil {
		return nil, err
	}
	if f.URL == "" {
		server, err := f.serve(cmd.ErrOrStderr(), dir)
		if err != nil {
			return nil, err
		}
		defer server.Close()
	}
	weights, err := m.Digest()
	if err != nil {
		return nil, err
	}
	notice := cluster.Notice{Study: s.ID(), Model: m.Name(), Weights: weights, Numerics: m.Numerics(), Rounding: m.Weights()}
	c, err := cluster.Coordinate(cmd.Context(), f.Access, notice, f.lease)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	var r *report.Report
	group, ctx := errgroup.WithContext(cmd.Context())
	if !f.noWork {
		w, err := cluster.Join(ctx, f.Access)
		if err != nil {
			return nil, err
		}
		defer w.Close()
		group.Go(func() error { _, err := workFor(ctx, w, m, workerSlots); return err })
	}
	o.Remote, o.Parallel = c.Do, cmp.Or(o.Parallel, itemsInFlight)
	group.Go(func() (err error) {
		if r, err = s.Run(ctx, m, store, o); err != nil {
			return err
		}
		return c.Finish(ctx)
	})
	return r, group.Wait()
}

// serve starts the embedded server, and says how to join it.
func (f *coordinatorFlags) serve(stderr io.Writer, dir string) (*cluster.Server, error) {
	if f.Token == "" {
		// The token stays with the results, so that workers outlast a restart.
		f.tokenFile = filepath.Join(dir, "cluster.token")
		if info, err := os.Stat(f.tokenFile); err != nil || info.Size() == 0 {
			if err := os.WriteFile(f.tokenFile, []byte(rand.Text()+"\n"), 0o600); err != nil {
				return nil, err
			}
		}
		if err := f.readToken(); err != nil {
			return nil, err
		}
	}
	server, err := cluster.Serve(f.listen, filepath.Join(dir, "queue"), f.Token)
	if err != nil {
		return nil, err
	}
	f.URL = server.URL()
	join := "kvlab worker --join " + server.PublicURL()
	if f.tokenFile != "" {
		join += " --token-file " + f.tokenFile
	}
	if f.Queue != cluster.DefaultQueue {
		join += " --queue " + f.Queue
	}
	fmt.Fprintln(stderr, "Add a machine or a card with:", join)
	return server, nil
}
