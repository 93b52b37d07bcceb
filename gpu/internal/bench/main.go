// Bench times decoding on a card, through the engine, on random weights of real
// shapes. It prints Markdown, beside the card's measured bandwidth limit.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/gpu"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/device"
	"kvlab/internal/noise"
)

// subject is a model's shape, and the sizes to run it at.
type subject struct {
	name  string
	shape noise.Shape
	// entries is the length of the timed caches, and long that of one further prompt.
	entries, steps, long int
	// crowd is the number of lanes that a study batches.
	crowd int
}

var (
	fullSize = []subject{
		{"Qwen3-0.6B", noise.Shape{
			Config: backend.Config{Layers: 28, Hidden: 1024, FFN: 3072, Vocab: 151936, Heads: 16, KVHeads: 8, HeadSize: 128},
			DType:  backend.BFloat16, Tied: true, HeadNorm: true,
		}, 1024, 128, 32000, 64},
		{"Llama-3.1-8B", noise.Shape{
			Config: backend.Config{Layers: 32, Hidden: 4096, FFN: 14336, Vocab: 128256, Heads: 32, KVHeads: 8, HeadSize: 128},
			DType:  backend.BFloat16,
		}, 1024, 128, 32000, 64},
	}
	smallSize = []subject{
		{"a toy", noise.Shape{
			Config: backend.Config{Layers: 1, Hidden: 64, FFN: 64, Vocab: 256, Heads: 2, KVHeads: 1, HeadSize: 32},
			DType:  backend.BFloat16,
		}, 32, 24, 300, 17},
	}
)

func main() {
	log.SetFlags(0)
	small := flag.Bool("small", false, "use a toy model, as the stand-in driver needs")
	python := flag.String("python", "python3", "the Python in which to look for transformers")
	flag.Parse()
	subjects, sweepBytes := fullSize, 2<<30
	if *small {
		subjects, sweepBytes = smallSize, 4<<20
	}
	if err := report(context.Background(), subjects, sweepBytes, *python); err != nil {
		log.Fatal(err)
	}
}

func report(ctx context.Context, subjects []subject, sweepBytes int, python string) error {
	card, err := gpu.Open(0, engine.CPU(0))
	if err != nil {
		return err
	}
	bare, emulated, err := openBare()
	if err != nil {
		return err
	}
	bandwidth, err := bare.Bandwidth(sweepBytes)
	if err != nil {
		return err
	}
	if emulated {
		fmt.Print("**The device is emulated. These figures say nothing about any GPU.**\n\n")
	}
	fmt.Printf("%s reads %.1f GB/s. A step's limit is the bytes of its weights and caches at that rate.\n", card.Name(), bandwidth/1e9)
	// kvlab's figures come first, in case time runs out.
	alone := make([]float64, len(subjects))
	for i, s := range subjects {
		fmt.Printf("\n### Random weights shaped like %s\n\n", s.name)
		if alone[i], err = s.measure(ctx, card, bandwidth); err != nil {
			return err
		}
		if alone[i] == 0 {
			continue
		}
		if err := s.measureKernels(*bare); err != nil {
			return err
		}
	}
	fmt.Print("\n### Beside transformers, on one lane\n\n")
	for i, s := range subjects {
		if alone[i] > 0 {
			fmt.Printf("- %s: %s\n", s.name, s.beside(ctx, python, emulated, alone[i]))
		}
	}
	return nil
}

// openBare opens the first card without the back end's check around it.
func openBare() (d *device.Device, emulated bool, err error) {
	driver, err := cuda.System()
	if err != nil {
		return nil, false, err
	}
	cards, err := driver.Cards()
	if err != nil {
		return nil, false, err
	}
	d, err = device.Open(driver, 0)
	return d, cards[0].Emulated(), err
}
