package model

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

func TestOriginSeesAnEditThatKeepsSizeAndTime(t *testing.T) {
	dir, saved := t.TempDir(), time.Unix(1e9, 0)
	stamp := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, saved, saved)); err != nil {
			t.Fatal(err)
		}
		return Origin(dir).Stamp
	}
	if got := stamp("config.json", "{}"); got != "" {
		t.Errorf("a folder without weights has the stamp %s", got)
	}
	first := stamp("model.safetensors", "one")
	if first == "" || Origin(dir).Stamp != first {
		t.Fatalf("the stamp is %q, then %q", first, Origin(dir).Stamp)
	}
	time.Sleep(20 * time.Millisecond) // A file system's clock is coarse.
	second := stamp("model.safetensors", "two")
	if second == first && runtime.GOOS != "windows" {
		t.Error("other weights have the same stamp")
	}
	if stamp("config.json", "[]") == second {
		t.Error("another config has the same stamp")
	}
}
