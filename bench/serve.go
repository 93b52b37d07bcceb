package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"kvlab/engine/experiment"
	"kvlab/server/client"
	"kvlab/server/protocol"
)

// served times a spec from its request to its last frame, on a new server each
// time, since a server replays what it has run before.
func (a *arena) served(spec experiment.Spec) contestant {
	return contestant{ours16, names[ours16], func() (_ float64, err error) {
		data, err := os.MkdirTemp("", "kvlab-bench")
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(data)) }()
		cmd := a.command(a.kvlab, "serve", "--addr", "127.0.0.1:0", "--data", data, "--model", a.model,
			"--device", "cpu", "--threads", a.threads)
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return 0, err
		}
		if err := cmd.Start(); err != nil {
			return 0, err
		}
		defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }() // Its data is thrown away.
		line, err := bufio.NewReader(stdout).ReadString('\n')
		if err != nil {
			return 0, fmt.Errorf("%s printed no address: %w", cmd, err)
		}
		return a.follow(regexp.MustCompile(`http://\S+`).FindString(line), spec)
	}}
}

// follow asks for the detail that the notebook does, after a run that loads the model.
func (a *arena) follow(url string, spec experiment.Spec) (float64, error) {
	conn, err := client.Client{URL: url}.Dial(a.ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, _, err := conn.Run(a.ctx, experiment.Spec{Tokens: prompt(256), MaxTokens: 3}, nil); err != nil {
		return 0, err
	}
	steps, start := 0, time.Now()
	_, err = conn.Do(a.ctx, protocol.Request{Type: protocol.TypeRun, Spec: &spec, Detail: true}, func(f protocol.Frame) {
		if f.Type == protocol.TypeStep {
			steps++
		}
	})
	if err == nil && steps != spec.MaxTokens {
		err = fmt.Errorf("%d of %d steps arrived", steps, spec.MaxTokens)
	}
	return time.Since(start).Seconds(), err
}
