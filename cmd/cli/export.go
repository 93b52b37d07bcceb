package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/internal/store"
	"kvlab/notebooks"
	"kvlab/server"
	"kvlab/server/client"
	"kvlab/server/protocol"
	"kvlab/web"
)

func init() { subcommands = append(subcommands, newExportCommand) }

var linkPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)

type exportFlags struct {
	data, out string
	bundle    bool
	scorers   allowedScorers
	device    *deviceFlags
}

func newExportCommand() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:   "export LINK|FILE",
		Short: "Write an experiment or a notebook as one HTML file that works offline",
		Long: `Write one HTML file whose figures stay interactive with no server.

A LINK, an ID or its address, is read from the data folder, and nothing runs. A
FILE, an experiment or a notebook, is run first, and nothing is stored.

The file holds the prompts, the outputs and the recording. Of the detail that needs
a replay, such as a token's life, it holds what has been looked at.`,
		Example: `  kvlab export http://127.0.0.1:7878/e/5f2c0e1d9a7b4c3e8d6f1a2b3c4d5e6f -o needle.html
  kvlab export notebook.md -o notebook.html`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.export(cmd, args[0]) },
	}
	f.device = addDeviceFlags(cmd)
	cmd.Flags().StringVar(&f.data, "data", "", dataHelp)
	cmd.Flags().StringVarP(&f.out, "out", "o", "", "file to write (default standard output)")
	f.scorers.addFlag(cmd)
	cmd.Flags().BoolVar(&f.bundle, "bundle", false, "write only the data, as a zip archive")
	return cmd
}

func (f *exportFlags) export(cmd *cobra.Command, source string) error {
	if err := f.checkOutput(cmd.OutOrStdout(), source); err != nil {
		return err
	}
	dir, link := f.data, source
	if !linkPattern.MatchString(linkID(source)) {
		var err error
		if dir, err = os.MkdirTemp("", "kvlab-export-"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }() // it is in the system's own folder for leftovers
		if link, err = f.record(cmd, source, dir); err != nil {
			return err
		}
	}
	var file bytes.Buffer
	if err := withStore(dir, func(db *store.Store) error { return unknownLink(link, f.render(&file, db, linkID(link))) }); err != nil {
		return err
	}
	if f.out != "" && f.out != "-" {
		return os.WriteFile(f.out, file.Bytes(), 0o666)
	}
	_, err := file.WriteTo(cmd.OutOrStdout())
	return err
}

// checkOutput finds, before a long run, what would keep its result from being written.
func (f *exportFlags) checkOutput(stdout io.Writer, source string) error {
	if file, ok := stdout.(*os.File); ok && f.out == "" && term.IsTerminal(int(file.Fd())) {
		return experiment.Invalidf("the export would fill the terminal; name a file, as in -o export.html")
	}
	in, _ := os.Stat(source)
	if out, err := os.Stat(f.out); err == nil && (out.IsDir() || in != nil && os.SameFile(in, out)) {
		return experiment.Invalidf("%s is a folder or the input itself; name another file", f.out)
	}
	if _, err := os.Stat(filepath.Dir(f.out)); err != nil {
		return experiment.Invalidf("cannot write %s, as its folder does not exist; create it", f.out)
	}
	if f.bundle {
		return nil
	}
	_, err := web.Page("")
	return err
}

func (f *exportFlags) render(w io.Writer, db *store.Store, id string) error {
	link, err := db.Link(id)
	if err != nil {
		return err
	}
	bundle, err := db.Bundle(link)
	if err != nil {
		return err
	}
	if f.bundle {
		return bundle.Write(w)
	}
	var archive bytes.Buffer
	if err := bundle.Write(&archive); err != nil {
		return err
	}
	return web.Export(w, link.Name, archive.Bytes())
}

// record runs a file on a private server over the data folder dir, and returns its link.
func (f *exportFlags) record(cmd *cobra.Command, path, dir string) (link string, err error) {
	text, err := readInput(cmd, path)
	if err != nil {
		return "", err
	}
	job, err := planExport(path, text)
	if err != nil {
		return "", err
	}
	o := server.Options{Data: dir, Models: job.models, Folders: job.folders, Token: rand.Text(), Logger: slog.New(slog.DiscardHandler)}
	o.Scorers = f.scorers
	o.Limits.FrameBytes = 2 * notebooks.MaxBytes
	o.Engine.Weights = string(f.device.weights)
	if o.Engine.Backend, err = f.device.open(cmd.ErrOrStderr()); err != nil {
		return "", err
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	ready, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		ended <- server.ListenAndServe(ctx, server.Listener{Addr: "127.0.0.1:0", Ready: func(url, _ string) { ready <- url }}, o)
	}()
	select {
	case err = <-ended:
		return "", err
	case url := <-ready:
		link, err = job.run(ctx, client.Client{URL: url, Token: o.Token}, progressPrinter(cmd.ErrOrStderr()))
	}
	stop()
	return link, errors.Join(err, <-ended)
}

// exportJob is a file's runs, with the models and folders that they name.
type exportJob struct {
	// share has no Text for a lone experiment.
	share           protocol.Share
	requests        []protocol.Request
	models, folders []string
}

func planExport(path string, text []byte) (*exportJob, error) {
	job := &exportJob{folders: []string{filepath.Dir(path)}}
	if !isNotebook(path, text) {
		spec, err := experiment.Parse(text)
		if err != nil {
			return nil, err
		}
		return job, job.addExperiment(spec)
	}
	notebook, err := notebooks.Parse(text)
	if err != nil {
		return nil, err
	}
	job.share = protocol.Share{Name: filepath.Base(path), Text: string(text)}
	for _, cell := range notebook.Cells {
		if err := job.addCell(cell); err != nil {
			return nil, err
		}
	}
	return job, nil
}

func (j *exportJob) addCell(cell notebooks.Cell) error {
	switch cell.Kind {
	case notebooks.Experiment:
		spec, err := cell.Spec()
		if err != nil {
			return err
		}
		return cell.Locate(j.addExperiment(spec))
	case notebooks.Study:
		spec, err := parseStudyCell(cell)
		if err := cmp.Or(cell.Err(), cell.Locate(err)); err != nil {
			return err
		}
		for _, file := range spec.Files() {
			j.folders = append(j.folders, filepath.Dir(j.locate(file)))
		}
		j.models = append(j.models, cmp.Or(spec.Model, experiment.DefaultModel))
		text, err := json.Marshal(cell.Source)
		j.requests = append(j.requests, protocol.Request{Type: protocol.TypeStudy, Study: text})
		return err
	default:
		return nil
	}
}

func (j *exportJob) locate(file string) string {
	if filepath.IsAbs(file) {
		return file
	}
	return filepath.Join(j.folders[0], file)
}

func (j *exportJob) addExperiment(spec experiment.Spec) error {
	spec, err := certify.Apply(spec, func(file string) ([]byte, error) { return os.ReadFile(j.locate(file)) })
	j.models = append(j.models, cmp.Or(spec.Model, experiment.DefaultModel))
	j.requests = append(j.requests, protocol.Request{Type: protocol.TypeRun, Spec: &spec})
	return err
}

func (j *exportJob) run(ctx context.Context, c client.Client, progress func(experiment.Progress)) (string, error) {
	conn, err := c.Dial(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	for i, request := range j.requests {
		_, err := conn.Do(ctx, request, func(f protocol.Frame) {
			if f.Type == protocol.TypeAccepted {
				j.share.Cells = append(j.share.Cells, f.Experiment)
			} else if f.Progress != nil && f.Total > 0 {
				progress(*f.Progress)
			}
		})
		if p, ok := errors.AsType[*protocol.Problem](err); ok && p.Code == protocol.CodeInvalid {
			err = experiment.Invalidf("%s", p.Message)
		}
		if err != nil && len(j.requests) > 1 {
			err = fmt.Errorf("block %d: %w", i+1, err)
		}
		if err != nil {
			return "", err
		}
	}
	if j.share.Text == "" {
		return j.share.Cells[0], nil
	}
	var link protocol.Link
	err = c.Call(ctx, protocol.RouteShare, j.share, &link)
	return link.ID, err
}
