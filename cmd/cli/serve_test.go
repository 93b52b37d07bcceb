package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/server/client"
	"kvlab/server/protocol"
)

const servedModel = "../../testdata/reference/llama"

func storeCommand(t *testing.T, wantStatus int, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := execute(t.Context(), args, strings.NewReader(""), &stdout, &stderr); status != wantStatus {
		t.Fatalf("kvlab %s gave status %d: %s", strings.Join(args, " "), status, &stderr)
	}
	if wantStatus != 0 {
		return stderr.String()
	}
	return stdout.String()
}

// serveCommand runs kvlab serve until the test ends, and returns its address.
func serveCommand(t *testing.T, args ...string) string {
	ctx, stop := context.WithCancel(t.Context())
	out, stdout := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer stdout.Close()
		status <- execute(ctx, append([]string{"serve", "--addr", "127.0.0.1:0", "--device", "cpu"}, args...), nil, stdout, t.Output())
	}()
	t.Cleanup(func() {
		stop()
		if <-status != 0 {
			t.Error("the server did not stop cleanly")
		}
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "kvlab is serving at"))
}

func TestRunsAndExportBesideARunningServer(t *testing.T) {
	data := t.TempDir()
	t.Setenv("KVLAB_TOKEN", "")
	c := client.Client{URL: serveCommand(t, "--data", data, "--model", servedModel, "--max-stored", "1.5GB")}
	conn, err := c.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var links []string
	for _, prompt := range []string{"shared \x1b[2J", "private"} {
		link, _, err := conn.Run(t.Context(), experiment.Spec{Prompt: prompt, MaxTokens: 2}, nil)
		if err != nil {
			t.Fatal(err)
		}
		links = append(links, link)
	}
	if err := c.Call(t.Context(), protocol.RouteShare, protocol.Share{Experiment: links[0]}, nil); err != nil {
		t.Fatal(err)
	}
	if list := storeCommand(t, 0, "runs", "--data", data); !strings.Contains(list, links[1]) || !strings.Contains(list, `shared \x1b[2J`) {
		t.Errorf("listed\n%s", list)
	}
	bundle, err := recording.ReadBundle([]byte(storeCommand(t, 0, "export", "--data", data, "--bundle", c.URL+"e/"+links[1]+"#step=1")))
	if err != nil || bundle.Runs[bundle.Link.ID].Run.Spec.Prompt != "private" {
		t.Errorf("exported %+v, %v", bundle, err)
	}

	for _, step := range []struct {
		status, left int
		command      string
	}{
		{0, 2, "prune"}, {0, 2, "prune --older-than 0d --dry-run"}, {2, 2, "prune --older-than soon"}, {0, 1, "prune --older-than 0d"},
		{2, 1, "delete " + links[0] + " " + links[1]}, {0, 0, "delete " + c.URL + "e/" + links[0]},
	} {
		storeCommand(t, step.status, append([]string{"runs", "--data", data}, strings.Fields(step.command)...)...)
		var left []protocol.Summary
		if err := json.Unmarshal([]byte(storeCommand(t, 0, "runs", "--json", "--data", data)), &left); err != nil || len(left) != step.left {
			t.Errorf("%s left %+v, %v", step.command, left, err)
		}
	}
}

func TestExportRunsANotebook(t *testing.T) {
	dir := t.TempDir()
	model, _ := filepath.Abs(servedModel)
	path, out := filepath.Join(dir, "notes.md"), filepath.Join(dir, "notes.zip")
	text := "# Notes\n\n```experiment\nmodel: " + model + "\nprompt: Hi\nmax_tokens: 2\n```\n\n" +
		"```study\nmodel: " + model + "\ntasks: [items.jsonl]\nmax_tokens: 2\npolicies: [streaming]\nbudgets: [8]\n```\n"
	for file, content := range map[string]string{path: text, filepath.Join(dir, "items.jsonl"): `{"prompt": "Hi", "answer": "Ho"}`} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	storeCommand(t, 2, "export", path, "--bundle", "-o", path)
	storeCommand(t, 0, "export", path, "--bundle", "-o", out, "--device", "cpu")
	data, _ := os.ReadFile(out)
	b, err := recording.ReadBundle(data)
	if err != nil || b.Link.Text != text || len(b.Link.Cells) != 2 || b.Runs[b.Link.Cells[0]].Run.Steps != 2 || b.Runs[b.Link.Cells[1]].Run.Report == nil {
		t.Errorf("exported %+v, %v", b, err)
	}
}

func TestServeRefusesBadFlags(t *testing.T) {
	t.Setenv("KVLAB_TOKEN", "")
	for flags, words := range map[string]string{
		"--addr 7878": "host:port", "--tls-cert absent.pem": "--tls-key", "--token-file absent": "token", "--max-stored much": "512MiB",
		"--allow-folder absent": "not a folder", "--max-queue -1": "negative", "--url lab.example": "https://",
		"--model ./absent": "neither a folder", "--allow-model ./absent": "neither a folder", "--notebooks serve.go": "is a file", "--max-lanes 65": "lowered",
	} {
		args := append([]string{"serve", "--addr", "127.0.0.1:0", "--device", "cpu", "--data", t.TempDir()}, strings.Fields(flags)...)
		if message := storeCommand(t, exitBadInput, args...); !strings.Contains(message, words) {
			t.Errorf("%s: %s", flags, message)
		}
	}
}
