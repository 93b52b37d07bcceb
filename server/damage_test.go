package server

import (
	"database/sql"
	"path/filepath"
	"testing"

	"kvlab/internal/store"
	"kvlab/internal/synthetic"
	"kvlab/server/protocol"
)

func TestADamagedRunIsComputedAgain(t *testing.T) {
	l := newLab(t, Options{})
	db := must(sql.Open("sqlite", filepath.Join(l.server.options.Data, store.File)))(t)
	defer db.Close()
	run := func() (link, steps string) {
		link, _, err := l.dial().Run(t.Context(), parse(t, story), func(f protocol.Frame) {
			if f.Step != nil {
				steps += asJSON(f.Step)
			}
		})
		return must(link, err)(t), steps
	}
	first, want := run()
	for _, name := range []string{"run", "steps/0", "heads/1/0"} {
		var data []byte
		if err := db.QueryRow("SELECT data FROM parts WHERE name = ?", name).Scan(&data); err != nil {
			t.Fatal(err)
		}
		data[len(data)/2] ^= 4
		must(db.Exec("UPDATE parts SET data = ? WHERE name = ?", data, name))(t)
		if name != "heads/1/0" {
			_, err := l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: first})
			wantProblem(t, err, protocol.CodeFailed, "damaged")
		}

		passes := l.device.count()
		if _, got := run(); got != want || l.device.count() == passes {
			t.Errorf("with %s damaged, %d passes gave\n%s\nwant\n%s", name, l.device.count()-passes, got, want)
		}
		if _, err := l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: first}); err != nil {
			t.Errorf("the first link was not mended: %v", err)
		}
	}
}

func TestStalledFollowersShareAStoredRun(t *testing.T) {
	data := t.TempDir()
	link := must(synthetic.Store(data, synthetic.Shape{Positions: 100000, Steps: 300, Layers: 2, KVHeads: 2, Lanes: 4}))(t)
	l := newLab(t, Options{Data: data})
	// heapWith lets more followers read up to a frame, and then stop reading.
	heapWith := func(followers int, last func(protocol.Frame) bool) int64 {
		for range followers {
			l.wire().stall(link, 1).until(last)
		}
		_, heap := footprint()
		return int64(heap)
	}
	accepted := func(f protocol.Frame) bool { return f.Type == protocol.TypeAccepted }
	idle := heapWith(0, nil)
	one := heapWith(1, atStep(1)) - idle
	heapWith(5, accepted)
	if eleven := heapWith(5, atStep(1)) - idle; eleven > 2*one {
		t.Errorf("one follower holds %d bytes, and eleven %d", one, eleven)
	}
}
