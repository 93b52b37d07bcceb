package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
	"kvlab/server"
)

func init() { subcommands = append(subcommands, newServeCommand) }

const dataHelp = "folder of the stored runs (default ~/.local/share/kvlab)"

type serveFlags struct {
	options              server.Options
	listener             server.Listener
	device               *deviceFlags
	tokenFile, cert, key string
	logJSON, verbose     bool
	serve                []string
	audit                string
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the notebook and the API",
		Long: `Serve the notebook and the websocket API, to this machine alone by default.

On any other address, or behind a proxy, clients need a token. It is read from
--token-file or KVLAB_TOKEN, or else generated and kept in the data folder.

On SIGTERM or Ctrl-C the server takes no new work, and lets what it has accepted
finish for as long as --drain allows. A second signal stops it at once.`,
		Example: `  kvlab serve
  kvlab serve --model HuggingFaceTB/SmolLM2-360M-Instruct --notebooks .
  kvlab serve --addr :7878 --tls-cert cert.pem --tls-key key.pem --allow-folder /data/tasks
  kvlab serve --serve support=study.out/certificate.json --audit 5%
  kvlab serve --url https://lab.example/kvlab/`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(f.serve) > 0 {
				return nil // more names may follow one --serve
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args) },
	}
	f.device = addDeviceFlags(cmd)
	flags, o, limits := cmd.Flags(), &f.options, &f.options.Limits
	flags.StringVar(&f.listener.Addr, "addr", server.DefaultAddr, "address to listen on")
	flags.StringVar(&o.Data, "data", "", dataHelp)
	flags.StringVar(&o.Notebooks, "notebooks", "", "folder of the notebook files (default notebooks in the data folder)")
	flags.StringVar(&o.Model, "model", experiment.DefaultModel, "hub id or folder of the default model")
	flags.StringArrayVar(&o.Models, "allow-model", nil, "allow this hub id or folder, and no hub id that is not named; may be repeated")
	flags.StringArrayVar(&o.Folders, "allow-folder", nil, "let clients name task files, certificates and profiles in this folder; may be repeated")
	(*allowedScorers)(&o.Scorers).addFlag(cmd)
	flags.StringArrayVar(&f.serve, "serve", nil, "NAME=POLICY or NAME=CERTIFICATE, for the model of OpenAI's routes; may be repeated")
	flags.StringVar(&f.audit, "audit", "", "share of those requests that also run the full cache, such as 5%")
	flags.BoolVar(&o.KeepAudited, "keep-audited", false, "store audited requests as task files, and disagreements as experiments")
	flags.StringVar(&o.URL, "url", "", "address that users type, behind a proxy or under a DNS name")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds the token")
	flags.StringVar(&f.cert, "tls-cert", "", "certificate chain in PEM, to serve HTTPS")
	flags.StringVar(&f.key, "tls-key", "", "its private key in PEM")
	flags.DurationVar(&f.listener.Drain, "drain", 30*time.Second, "how long accepted work may go on after a signal")
	flags.BoolVar(&f.logJSON, "log-json", false, "log in JSON Lines")
	flags.BoolVar(&f.verbose, "verbose", false, "log each request")

	*limits, o.Engine.PrefixBytes = server.DefaultLimits(), 512<<20
	flags.Var((*sizeFlag)(&o.Engine.PoolBytes), "pool", "memory for a model's KV cache (default what the device has)")
	flags.Var((*sizeFlag)(&o.Engine.PrefixBytes), "prefix-cache", "how much of it may hold prompts for reuse; 0 turns that off")
	flags.Var((*sizeFlag)(&limits.StoredBytes), "max-stored", "limit on the database")
	flags.Var((*sizeFlag)(&limits.FrameBytes), "max-frame", "limit on a frame or a request's body")
	flags.IntVar(&limits.PromptTokens, "max-prompt", limits.PromptTokens, "limit on an experiment's prompt, in tokens")
	flags.IntVar(&limits.Lanes, "max-lanes", limits.Lanes, "limit on lanes")
	flags.IntVar(&limits.Steps, "max-steps", limits.Steps, "limit on steps")
	flags.IntVar(&limits.Running, "max-running", limits.Running, "experiments that run at once; eight completions count as one")
	flags.IntVar(&limits.Queue, "max-queue", limits.Queue, "runs that may wait")
	flags.IntVar(&limits.Rate, "max-rate", limits.Rate, "limit on a client's requests in a second")
	return cmd
}

func (f *serveFlags) run(cmd *cobra.Command, args []string) (err error) {
	o, l := f.options, f.listener
	o.Version, o.Logger = version, f.logger(cmd.ErrOrStderr())
	if o.Token, err = f.token(); err != nil {
		return err
	}
	if o.Serve, err = parseServed(slices.Concat(f.serve, args)); err != nil {
		return err
	}
	if o.Audit, err = parseAudit(f.audit); err != nil {
		return err
	}
	if f.cert != "" || f.key != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return experiment.Invalidf("cannot serve HTTPS: %v; give both --tls-cert and --tls-key, as PEM files", err)
		}
		l.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	o.Engine.Weights = string(f.device.weights)
	if o.Engine.Backend, err = f.device.open(cmd.ErrOrStderr()); err != nil {
		return err
	}
	l.Ready = func(url, tokenFile string) {
		fmt.Fprintln(cmd.OutOrStdout(), "kvlab is serving at", url)
		if tokenFile != "" {
			fmt.Fprintln(cmd.OutOrStdout(), "Clients need the token in", tokenFile)
		}
	}
	return server.ListenAndServe(cmd.Context(), l, o)
}

func parseServed(entries []string) (map[string]string, error) {
	served := map[string]string{}
	for _, entry := range entries {
		name, what, _ := strings.Cut(entry, "=")
		switch {
		case what == "" || strings.HasSuffix(name, ":budget"):
			return nil, experiment.Invalidf("--serve %.100q lacks a name, or what it stands for; write it as fast=certificate.json or fast=h2o:budget=128", entry)
		case served[name] != "":
			return nil, experiment.Invalidf("--serve has the name %.100q twice; give each its own", name)
		}
		served[name] = what
	}
	return served, nil
}

// parseAudit reads a share written as 5% or 0.05.
func parseAudit(text string) (float64, error) {
	if text == "" {
		return 0, nil
	}
	digits, isPercent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(digits, 64)
	if isPercent {
		share /= 100
	}
	if err != nil || !(share >= 0 && share <= 1) {
		return 0, experiment.Invalidf("--audit %.40q is no share; give one from 0%% to 100%%, such as 5%%", text)
	}
	return share, nil
}

func (f *serveFlags) logger(w io.Writer) *slog.Logger {
	var o slog.HandlerOptions
	if f.verbose {
		o.Level = slog.LevelDebug
	}
	if f.logJSON {
		return slog.New(slog.NewJSONHandler(w, &o))
	}
	return slog.New(slog.NewTextHandler(w, &o))
}

// token has no flag of its own, which would show in the list of processes.
func (f *serveFlags) token() (string, error) {
	if f.tokenFile == "" {
		return strings.TrimSpace(os.Getenv("KVLAB_TOKEN")), nil
	}
	data, err := os.ReadFile(f.tokenFile)
	token := strings.TrimSpace(string(textfile.Decode(data)))
	if token == "" {
		return "", experiment.Invalidf("cannot read a token from %s: %v; put one in it, or leave out --token-file", f.tokenFile, cmp.Or[any](err, "it is empty"))
	}
	return token, nil
}

// sizeFlag is a number of bytes, written as 512MiB.
type sizeFlag int64

func (s *sizeFlag) Type() string { return "size" }

func (s *sizeFlag) String() string {
	if *s == 0 {
		return "0"
	}
	return experiment.Budget{Bytes: int64(*s)}.String()
}

func (s *sizeFlag) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > 1<<60 {
		return errors.New("give a size such as 512MiB or 20GB")
	}
	*s = sizeFlag(n)
	return nil
}
