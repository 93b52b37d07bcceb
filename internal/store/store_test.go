package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

var writeFixture = flag.Bool("fixture", false, "write the fixture of the newest version, if there is none")

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, maxBytes int64) *Store {
	t.Helper()
	s, err := Open(dir, maxBytes)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// add stores a run of one step, in which one of two heads drops position 1.
func add(t *testing.T, s *Store, prompt string, created time.Time) (RunID, string) {
	t.Helper()
	run := protocol.Run{
		Summary: protocol.Summary{Kind: protocol.KindExperiment, State: protocol.StateDone, Created: created, Title: prompt},
		Spec:    &experiment.Spec{Prompt: prompt}, Plan: &experiment.Plan{Layers: 1, KVHeads: 2, Lanes: make([]experiment.LanePlan, 1)},
	}
	id, link, err := s.Create(run, "asked "+prompt)
	recorder := recording.NewRecorder(*run.Plan)
	recorder.Add(experiment.Step{Lanes: []experiment.LaneStep{{Position: 3, Text: prompt}},
		Trace: &experiment.Trace{Lanes: []experiment.LaneTrace{{Evicted: [][]int32{{1}, nil}, Lost: []float32{0.25, 0}}}, Attention: []float32{0.5, 0.25, 0.25}}})
	recorder.Describe(&run)
	check(t, err, s.Finish(id, run, "key "+prompt, recorder))
	return id, link
}

func makeFixture(t *testing.T, path string) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	id, link := add(t, s, "Hello", time.UnixMilli(1e12))
	_, err := s.Share(protocol.Share{Name: "notes.md", Text: "# Notes", Cells: []string{"", link}})
	check(t, err, s.Items(id).Append("item", []byte(`{"score":1}`)), s.Close())
	data, err := os.ReadFile(filepath.Join(dir, File))
	check(t, err, os.WriteFile(path, data, 0o600))
}

func TestFixtureOfEachVersionIsRead(t *testing.T) {
	for version := 1; version <= len(migrations); version++ {
		path, dir := fmt.Sprintf("testdata/v%d.db", version), t.TempDir()
		if _, err := os.Stat(path); err != nil && *writeFixture && version == len(migrations) {
			makeFixture(t, path)
		}
		data, err := os.ReadFile(path)
		check(t, err, os.WriteFile(filepath.Join(dir, File), data, 0o600))
		s := open(t, dir, 0)
		links, err := s.Links()
		check(t, err)
		book, err := s.Link(links[0].ID)
		check(t, err)
		bundle, err := s.Bundle(book)
		check(t, err)
		r := bundle.Runs[bundle.Link.Cells[1]]
		items, err := s.Items(0).Lookup("item")
		_, keyErr := s.ByKey("key Hello")
		check(t, err, keyErr)
		got := fmt.Sprintf("%s %s %d %s", book.Text, r.Run.Spec.Prompt, r.Run.Created.Year(), items)
		for _, name := range []string{protocol.ViewRetention, protocol.ViewEvictions, protocol.ViewKept, protocol.ViewLost, protocol.ViewAttention} {
			var tile protocol.Tile
			data, err := r.View(protocol.NewView(name, 0))
			check(t, err, tile.UnmarshalBinary(data))
			got += fmt.Sprint(" ", tile.Values)
		}
		step, err := recording.NewReader(r.Parts).Step(0)
		check(t, err)
		got += " " + step.Lanes[0].Text
		if got != `# Notes Hello 2001 [{"score":1}] [1 0.5 1] [NaN 0 NaN NaN NaN NaN] [2 3] [0.25 0] [0.5 0.25 0.25] Hello` {
			t.Errorf("version %d reads as %s", version, got)
		}
		add(t, s, "More", time.Now())
	}
}

func TestMigrationIsWholeOrNothing(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	_, link := add(t, s, "Hello", time.Now())
	next := append(slices.Clone(migrations), "ALTER TABLE runs ADD COLUMN note TEXT")
	if s.migrate(append(slices.Clone(next), "NOT SQL")) == nil {
		t.Fatal("a broken migration passed")
	}
	_, err := open(t, dir, 0).Resolve(link)
	check(t, err, s.migrate(next), s.exec("UPDATE runs SET note = 'x'"))
	if _, err := Open(dir, 0); err == nil || !strings.Contains(err.Error(), "upgrade kvlab") {
		t.Errorf("a newer database gave %v", err)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	foreign, text := t.TempDir(), t.TempDir()
	check(t, open(t, foreign, 0).exec("PRAGMA application_id = 7"), os.WriteFile(filepath.Join(text, File), []byte("a list of groceries, and no database"), 0o600))
	for _, dir := range []string{foreign, text} {
		if _, err := Open(dir, 0); err == nil || !strings.Contains(err.Error(), "move it away") {
			t.Errorf("got %v", err)
		}
	}
}

func TestDeletingRemovesTheTextFromTheFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a ?#% folder")
	s := open(t, dir, 0)
	add(t, s, "another run", time.Now())
	id, link := add(t, s, "the vault's code is 4711", time.Now())
	check(t, s.Items(id).Append("item", []byte(`"a reply about the vault"`)))
	book, err := s.Share(protocol.Share{Text: "notes on the vault", Cells: []string{link}})
	check(t, err)
	// Most of the text is compressed, so those bytes are looked for too.
	traces, err := query(s, column[[]byte], "SELECT data FROM parts WHERE run = ? AND name IN ('run', 'series', 'steps/0')", id)
	check(t, err)
	traces = append(traces, []byte("vault's code"), []byte("a reply about"), []byte("notes on"))
	found := func() (n int) {
		var all []byte
		files, _ := os.ReadDir(dir)
		for _, file := range files {
			data, _ := os.ReadFile(filepath.Join(dir, file.Name()))
			all = append(all, data...)
		}
		return len(slices.DeleteFunc(slices.Clone(traces), func(trace []byte) bool { return !bytes.Contains(all, trace) }))
	}
	if found() != 6 {
		t.Fatalf("before deleting, %d of 6 traces are found", found())
	}
	check(t, s.Delete(id))
	if book, err = s.Link(book.ID); err != nil || !slices.Equal(book.Cells, []string{""}) {
		t.Errorf("the notebook that showed it is %+v, %v", book, err)
	}
	check(t, s.Revoke(book.ID))
	if found() != 0 {
		t.Errorf("%d traces are left", found())
	}
}

func TestPruneKeepsWhatIsSharedNewOrRunning(t *testing.T) {
	s, old := open(t, t.TempDir(), 0), time.Now().Add(-48*time.Hour)
	for range 2 {
		id, _ := add(t, s, "old", old)
		check(t, s.AddParts(id, recording.Map{"ballast": noise(1 << 20)}))
	}
	_, shared := add(t, s, "shared", old)
	_, cell := add(t, s, "in a shared notebook", old)
	reused, _ := add(t, s, "asked for again", old)
	again, _ := add(t, s, "its double", time.Now())
	add(t, s, "new", time.Now())
	_, _, err := s.Create(protocol.Run{Summary: protocol.Summary{Title: "running", Created: old}}, "")
	_, shareErr := s.Share(protocol.Share{Experiment: shared})
	_, bookErr := s.Share(protocol.Share{Text: "x", Cells: []string{cell}})
	check(t, err, shareErr, bookErr, s.Merge(again, reused))

	yesterday := time.Now().Add(-24 * time.Hour)
	doomed, err := s.Prunable(yesterday)
	n, pruneErr := s.Prune(yesterday)
	left, listErr := s.List(-1, 0)
	file, statErr := os.Stat(filepath.Join(s.dir, File))
	check(t, err, pruneErr, listErr, statErr)
	if n != 2 || len(doomed) != 2 || doomed[0].Title != "old" || len(left) != 5 || file.Size() > 1<<18 {
		t.Errorf("pruned %d of %+v, and left %+v in %d bytes", n, doomed, left, file.Size())
	}
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

func TestFullDatabaseChangesNothing(t *testing.T) {
	s := open(t, t.TempDir(), 1<<18)
	id, _ := add(t, s, "Hello", time.Now())
	before, _ := s.Parts(id).Names()
	err := s.Finish(id, protocol.Run{}, "", recording.Map{"small": noise(10), "large": noise(1 << 18)})
	after, _ := s.Parts(id).Names()
	run, runErr := s.Run(id)
	if !errors.Is(err, errFull) || runErr != nil || run.State != protocol.StateDone || !slices.Equal(before, after) {
		t.Errorf("got %v, then %v and the parts %v", err, runErr, after)
	}
	add(t, s, "More", time.Now())
}
