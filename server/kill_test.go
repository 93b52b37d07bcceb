package server

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"kvlab/internal/store"
	"kvlab/server/client"
	"kvlab/server/protocol"
)

const victimVariable = "KVLAB_TEST_SERVE_FROM"

func TestMain(m *testing.M) {
	if data := os.Getenv(victimVariable); data != "" {
		listener := Listener{Addr: "127.0.0.1:0", Ready: func(url, _ string) { fmt.Println(url) }}
		log.Fatal(ListenAndServe(context.Background(), listener, Options{Data: data, Model: tinyModel, Logger: slog.New(slog.DiscardHandler)}))
	}
	m.Run()
}

// startVictim serves in a process of its own, which launcher, if given, starts.
func startVictim(t testing.TB, data string, launcher ...string) (c client.Client, kill func()) {
	launcher = append(launcher, os.Args[0])
	cmd := exec.CommandContext(t.Context(), launcher[0], launcher[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), victimVariable+"="+data), os.Stderr
	out := must(cmd.StdoutPipe())(t)
	must(0, cmd.Start())(t)
	url := must(bufio.NewReader(out).ReadString('\n'))(t)
	return client.Client{URL: strings.TrimRight(url, "/\n")}, func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
}

// promises is what a server has acknowledged.
type promises struct {
	// results has each accepted link, with its lanes as JSON if it was done.
	results map[string]string
	seed    int
	saves   int
}

func noteText(n int) string { return strings.Repeat(fmt.Sprintf("save %d\n", n), 5000) }

func (p *promises) runUntilKilled(t *testing.T, c client.Client, busy chan<- struct{}) {
	conn, err := c.Dial(t.Context())
	for first := true; err == nil; first = false {
		p.seed++
		link, result, runErr := conn.Run(t.Context(), seeded(t, p.seed), nil)
		err = runErr
		if link != "" {
			p.results[link] = ""
		}
		if first {
			busy <- struct{}{}
			defer conn.Close()
		}
		if err == nil {
			var shared protocol.Link
			p.results[link] = asJSON(result.Lanes)
			if err = c.Call(t.Context(), protocol.RouteShare, protocol.Share{Experiment: link}, &shared); err == nil {
				p.results[shared.ID] = p.results[link]
			}
		}
	}
}

func (p *promises) saveUntilKilled(t *testing.T, c client.Client) {
	for c.Call(t.Context(), protocol.RouteSaveNotebook, notebook{Text: noteText(p.saves + 1), Version: digest(noteText(p.saves))}, nil, "notes") == nil {
		p.saves++
	}
}

func (p *promises) check(t *testing.T, c client.Client) {
	var n notebook
	must(0, c.Call(t.Context(), protocol.RouteNotebook, nil, &n, "notes"))(t)
	if n.Text == noteText(p.saves+1) {
		p.saves++ // only its answer was lost
	} else if n.Text != noteText(p.saves) {
		t.Fatalf("after save %d the notebook has %d bytes: %.20q", p.saves, len(n.Text), n.Text)
	}
	for link, want := range p.results {
		run := must(c.Read(t.Context(), link))(t)
		if want == "" && run.State != protocol.StateDone {
			wantProblem(t, run.Problem, protocol.CodeStopping, "run it again")
		} else if want != "" && (run.Result == nil || asJSON(run.Result.Lanes) != want) {
			t.Fatalf("a result was lost; the run is %s", run.State)
		} else if tile := must(c.Tile(t.Context(), link, protocol.NewView(protocol.ViewRetention, 1)))(t); tile.Height != 24 {
			t.Fatalf("its recording has %d steps", tile.Height)
		}
	}
}

func TestKillLosesNothingAcknowledged(t *testing.T) {
	kills := 4
	if *fullSize {
		kills = 50
	}
	data, random, p := t.TempDir(), rand.New(rand.NewPCG(1, 1)), promises{results: map[string]string{}}
	c, kill := startVictim(t, data)
	must(0, c.Call(t.Context(), protocol.RouteCreateNotebook, notebook{Name: "notes", Text: noteText(0)}, nil))(t)
	for range kills {
		var clients sync.WaitGroup
		busy := make(chan struct{})
		clients.Go(func() { p.runUntilKilled(t, c, busy) })
		clients.Go(func() { p.saveUntilKilled(t, c) })
		<-busy
		time.Sleep(time.Duration(random.Int64N(int64(150 * time.Millisecond))))
		kill()
		clients.Wait()
		c, kill = startVictim(t, data)
		p.check(t, c)
	}
	kill()
	db := must(sql.Open("sqlite", filepath.Join(data, store.File)))(t)
	defer db.Close()
	var verdict string
	if err := db.QueryRow("PRAGMA integrity_check").Scan(&verdict); err != nil || verdict != "ok" || p.saves == 0 {
		t.Errorf("after %d saves the database is %q: %v", p.saves, verdict, err)
	}
	t.Logf("%d kills; %d links and %d saves were acknowledged", kills, len(p.results), p.saves)
}
