package cli

import (
	"context"
	"os"
	"runtime/debug"

	"kvlab/engine"
)

// garbagePercent is how far the heap may outgrow what is live while a model runs. Go would let
// it double, but most of it is long-lived numbers with no pointers, so collecting costs little.
const garbagePercent = 25

// loadModel loads the model that a command is about to run. The collector is tightened
// only afterwards, as parsing a tokenizer makes much garbage in a hurry.
func loadModel(ctx context.Context, name string, o engine.Options) (*engine.Model, error) {
	m, err := engine.Load(ctx, name, o)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(garbagePercent)
	}
	return m, err
}
