// Bench times kvlab beside llama.cpp and beside transformers with kvpress, and
// prints the tables of docs/performance.md. It runs from the repository's root,
// through make bench. Every contestant is a process of its own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

type options struct {
	kvlab, llamaCpp, python, files string
	models, rows, formats, flash   string
	threads, rounds, steps         int
}

func main() {
	var o options
	flag.StringVar(&o.kvlab, "kvlab", "bin/kvlab", "the program to time")
	flag.StringVar(&o.llamaCpp, "llama-cpp", "", "folder of llama-bench and llama-batched-bench, built for this machine")
	flag.StringVar(&o.python, "python", "", "a Python with the packages gguf and kvpress")
	flag.StringVar(&o.files, "files", "bin/bench.out", "folder in which llama.cpp's weights are kept")
	flag.StringVar(&o.models, "models", strings.Join(modelNames, ","), "the models to time")
	flag.StringVar(&o.rows, "rows", strings.Join(append(rowNames(mainRows), "loss"), ","), "the rows to time, of "+strings.Join(allRowNames(), ","))
	flag.StringVar(&o.formats, "formats", strings.Join(formats, ","), "the number formats that the peers try")
	flag.StringVar(&o.flash, "flash", strings.Join(flashes, ","), "the settings of flash attention that llama.cpp tries")
	flag.IntVar(&o.steps, "steps", 32, "decode steps in one timing")
	flag.IntVar(&o.threads, "threads", 2, "threads of every contestant")
	flag.IntVar(&o.rounds, "rounds", 3, "how often each contestant runs")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.run(ctx, os.Stdout)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func allRowNames() []string {
	return append(rowNames(slices.Concat(mainRows, furtherRows)), "loss", "growth")
}

func rowNames(rows []row) (list []string) {
	for _, r := range rows {
		list = append(list, r.name)
	}
	return list
}

func pick(kind, list string, known []string) ([]string, error) {
	picked := strings.Split(list, ",")
	for _, name := range picked {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %s %q; choose from %s", kind, name, strings.Join(known, ","))
		}
	}
	return picked, nil
}

func (o options) run(ctx context.Context, out io.Writer) error {
	chosenModels, modelErr := pick("model", o.models, modelNames)
	chosen, rowErr := pick("row", o.rows, allRowNames())
	_, formatErr := pick("format", o.formats, formats)
	_, flashErr := pick("setting of flash attention", o.flash, flashes)
	switch err := errors.Join(modelErr, rowErr, formatErr, flashErr); {
	case err != nil:
		return err
	case min(o.threads, o.rounds, o.steps) < 1:
		return fmt.Errorf("-threads is %d, -rounds %d and -steps %d; each must be at least 1", o.threads, o.rounds, o.steps)
	case o.llamaCpp != "" && o.python == "":
		return errors.New("llama.cpp's weights are written by Python's gguf package; give PYTHON too")
	}
	for _, name := range chosenModels {
		a, err := newArena(ctx, o, name)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\n## %s: %d threads, %d rounds\n\n", a.model, o.threads, o.rounds)
		if err := a.printTables(out, chosen); err != nil {
			return err
		}
	}
	return nil
}

func (a *arena) printTables(out io.Writer, chosen []string) error {
	err := a.printRows(out, chosen)
	if err == nil && slices.Contains(chosen, "loss") {
		err = a.printLoss(out)
	}
	if err == nil && slices.Contains(chosen, "growth") {
		err = a.printGrowth(out)
	}
	return err
}

func (a *arena) printRows(out io.Writer, chosen []string) error {
	header := tableHeader
	for _, r := range slices.Concat(mainRows, furtherRows) {
		if !slices.Contains(chosen, r.name) {
			continue
		}
		log.Printf("%s: %s", a.name, r.name)
		entries, err := contest(r.contestants(a), r.unit, a.rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		for _, l := range r.lines {
			// Beside kvlab's own 16 bits, only the 3B model has a target.
			if l.rivals[0] == ours16 && a.name != "3b" {
				l.target = 0
			}
			fmt.Fprintf(out, "%s%s\n", header, r.format(l, entries))
			header = ""
		}
	}
	return nil
}
