package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"kvlab/engine/bench"
	"kvlab/engine/experiment"
)

// The loss is measured on so many tokens. It may be at most mostLoss nats, and
// mostLossRatio times that of llama.cpp's Q8_0.
const lossTokens, mostLoss, mostLossRatio = 2000, 0.005, 2

var lossQuestions = []string{
	"Why is the sky blue?",
	"A train covers 180 km in 2.5 hours. How long does it need for 450 km?",
	"Write a Python function that merges two sorted lists.",
	"Tell a short story about a lighthouse keeper.",
	"What caused the fall of the Western Roman Empire?",
	"Find all integers n for which n squared plus 3n equals 28.",
	"How do I bake bread without yeast?",
	"Explain how a hash table works.",
	"Write a letter asking a landlord to repair the heating.",
	"A shop cuts a price of $80 by 15% and then adds 8% tax. What is paid?",
	"Compare electric cars with petrol ones.",
	"How do vaccines train the immune system?",
	"Plan three days in Lisbon.",
	"Two dice are thrown. What is the chance that their sum is prime?",
	"Write an SQL query for each customer's largest order, and explain it.",
	"What makes a good scientific experiment?",
}

func (a *arena) printLoss(out io.Writer) (err error) {
	log.Printf("%s: loss", a.name)
	o := bench.LossOptions{Model: a.model, Threads: a.threads, Tokens: lossTokens}
	for _, question := range lossQuestions {
		// SmolLM3's template leaves out its 250 tokens of instructions for this marker.
		system := experiment.Message{Role: "system", Content: "Answer in full. /system_override"}
		o.Prompts = append(o.Prompts, experiment.Spec{Messages: []experiment.Message{system, {Role: "user", Content: question}}})
	}
	reference, err := os.Create(a.path("reference.logits"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, reference.Close(), os.Remove(reference.Name())) }()
	buffered := bufio.NewWriter(reference)
	o.Reference = buffered
	loss, err := bench.MeasureLoss(a.ctx, o)
	if err := errors.Join(err, buffered.Flush()); err != nil {
		return err
	}
	fmt.Fprintf(out, "\n| Mean KL over %d tokens | Nats | Target |\n|---|--:|---|\n", loss.Tokens)
	fmt.Fprintf(out, "| `q8` from 16 bits | %.5f | %s |\n", loss.KL, verdict(mostLoss, loss.KL <= mostLoss))
	fmt.Fprintf(out, "| Between two `q8` lanes, by rounding alone | %.5f | |\n", loss.Floor)
	if a.llamaCpp == "" {
		return nil
	}
	theirs, err := a.llamaLoss(reference.Name())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "| llama.cpp's Q8_0 from 16 bits | %.5f | `q8` has %.2f times that; %s |\n",
		theirs, loss.KL/theirs, verdict(mostLossRatio, loss.KL <= mostLossRatio*theirs))
	return nil
}

// llamaLoss builds a small program against llama.cpp's libraries, whose source is two folders above them.
func (a *arena) llamaLoss(reference string) (kl float64, _ error) {
	libraries, err := filepath.Abs(a.llamaCpp)
	if err != nil {
		return 0, err
	}
	source, program := filepath.Join(libraries, "..", ".."), a.path("llama_loss")
	_, err = a.execute(nil, nil, cmp.Or(os.Getenv("CXX"), "c++"), "-std=c++17", "-O2", "-o", program, "bench/peers/llama_loss.cc",
		"-I", filepath.Join(source, "include"), "-I", filepath.Join(source, "ggml", "include"), "-L", libraries, "-lllama", "-Wl,-rpath,"+libraries)
	if err != nil {
		return 0, err
	}
	weights, err := a.gguf("q8_0")
	if err != nil {
		return 0, err
	}
	_, err = a.execute(&kl, nil, program, weights, reference, a.threads)
	return kl, err
}
