package study

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
)

func openFolder(t testing.TB, dir string) *Folder {
	t.Helper()
	f, err := OpenFolder(dir)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() }) // some tests have closed it
	return f
}

func values(t *testing.T, f *Folder, key string) string {
	t.Helper()
	all, err := f.Lookup(key)
	must(t, err)
	return fmt.Sprintf("%s", all)
}

// firstLog is a log as version 1 writes it.
const firstLog = `{"format":"kvlab-study-log","version":1}
{"key":"a","crc":1826703395,"value":1}
{"key":"b","crc":2093131128,"value":"\u003c"}
{"key":"a","crc":3077391441,"value":[2,3]}
`

func TestTheLogFormatStays(t *testing.T) {
	dir := t.TempDir()
	f := openFolder(t, dir)
	must(t, errors.Join(f.Append("a", []byte("1")), f.Append("b", []byte(`"<"`)), f.Append("a", []byte("[2,\n3]"))))
	got, err := os.ReadFile(filepath.Join(dir, logName))
	must(t, err)
	if string(got) != firstLog {
		t.Errorf("the log is:\n%s", got)
	}
}

func TestALogCutAtAnyByteKeepsItsWholeLines(t *testing.T) {
	dir := t.TempDir()
	for n := range len(firstLog) + 1 {
		must(t, os.WriteFile(filepath.Join(dir, logName), []byte(firstLog[:n]), 0o600))
		f := openFolder(t, dir)
		must(t, errors.Join(f.append("a", []byte("9")), f.Close()))
		f = openFolder(t, dir)
		want := []string{"[9]", "[9]", "[1 9]", "[1 9]", "[1 [2,3] 9]"}[strings.Count(firstLog[:n], "\n")]
		if got := values(t, f, "a"); got != want || f.Damaged() != 0 {
			t.Fatalf("cut at byte %d: %s with %d damaged lines, want %s", n, got, f.Damaged(), want)
		}
		must(t, f.Close())
	}
}

func TestADamagedLineSpoilsOnlyItself(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, logName), []byte(strings.Replace(firstLog, `"value":1`, `"value":7`, 1)), 0o600))
	if f := openFolder(t, dir); values(t, f, "a") != "[[2,3]]" || f.Damaged() != 1 {
		t.Errorf("%s with %d damaged lines", values(t, f, "a"), f.Damaged())
	}
}

func TestOtherFilesAreRefusedAndLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		"my own notes": "is not a study's log", `{"format":"kvlab-study-log","version":2}` + "\n": "has version 2",
	} {
		path := filepath.Join(t.TempDir(), logName)
		must(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := OpenFolder(filepath.Dir(path))
		contains(t, fmt.Sprint(err), want)
		if after, _ := os.ReadFile(path); string(after) != content {
			t.Errorf("the file became %q", after)
		}
	}
	dir := t.TempDir()
	openFolder(t, dir)
	_, err := OpenFolder(dir)
	contains(t, fmt.Sprint(err), "another study is using")
}

func TestShardsMergeToTheWholeStudy(t *testing.T) {
	f := newFixture(t)
	f.items(12, "a")
	const study = "policies: [h2o]\nbudgets: [50%]\ntemperature: 1\nbudget_of: mean_length\nsplit: {tuning: 1, calibration: 2}"
	want := f.outputs(study, f.run(study, Options{}))
	merged := openFolder(t, t.TempDir())
	for shard := 1; shard <= 3; shard++ {
		if _, err := f.open(study).Report(t.Context(), merged); !experiment.IsInvalid(err) {
			t.Errorf("a report on %d of 3 shards gave %v", shard-1, err)
		}
		dir := t.TempDir()
		folder := openFolder(t, dir)
		f.store = folder
		f.run(study, Options{Shard: shard, Shards: 3})
		must(t, errors.Join(folder.Close(), merged.Merge(dir)))
		size := merged.end
		must(t, merged.Merge(dir))
		if merged.end != size {
			t.Error("merging twice added lines")
		}
	}
	f.store = merged
	r, err := f.open(study).Report(t.Context(), merged)
	must(t, err)
	if f.outputs(study, r) != want {
		t.Errorf("merged:\n%s\nwhole:\n%s", f.outputs(study, r), want)
	}

	dir := t.TempDir()
	foreign := openFolder(t, dir)
	must(t, errors.Join(save(foreign, enginesKey, report.Engine{Weights: r.Engine.Weights, Numerics: "another card"}), foreign.Close()))
	contains(t, fmt.Sprint(merged.Merge(dir)), "another card", "differ")
}

func FuzzLog(f *testing.F) {
	f.Add(firstLog)
	f.Fuzz(func(t *testing.T, log string) {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, logName), []byte(log), 0o600))
		folder, err := OpenFolder(dir)
		if err != nil {
			return
		}
		must(t, errors.Join(folder.append("new", []byte("42")), folder.Close()))
		contains(t, values(t, openFolder(t, dir), "new"), "42]")
	})
}
