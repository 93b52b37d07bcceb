package score

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// program is a command that reads a line of JSON for each reply, and prints a line with its score.
type program struct {
	arguments []string
	dir       string
	// files is a digest of those arguments that are files, such as a script.
	files []byte
}

// commandWord is bare or in quotes. No shell is involved, so nothing else is special.
var commandWord = pattern(`"([^"]*)"|'([^']*)'|(\S+)`)

func splitCommand(line string) ([]string, error) {
	var arguments []string
	for _, m := range commandWord().FindAllStringSubmatch(line, -1) {
		if bare := m[3]; strings.ContainsAny(bare, `"'`) || slices.Contains([]string{"|", "<", ">", "&&", ";"}, bare) {
			return nil, experiment.Invalidf("scorer command: %.40q needs a shell, and none is used; put quotes around a whole argument, or write a script", bare)
		}
		arguments = append(arguments, m[1]+m[2]+m[3])
	}
	if len(arguments) == 0 {
		return nil, experiment.Invalidf("scorer command names no program; write it as in command:python3 grade.py")
	}
	return arguments, nil
}

func openProgram(line, dir string) (*program, error) {
	arguments, err := splitCommand(line)
	if err != nil {
		return nil, err
	}
	dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	inDir := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	hash := sha256.New()
	for _, argument := range arguments {
		hashScript(hash, inDir(argument))
	}
	if filepath.Base(arguments[0]) != arguments[0] {
		arguments[0] = inDir(arguments[0])
	}
	if _, err := exec.LookPath(arguments[0]); err != nil {
		return nil, experiment.Invalidf("scorer command: %v; name a program on the PATH, or give its path from the study's folder, as in ./grade", err)
	}
	return &program{arguments, dir, hash.Sum(nil)}, nil
}

// hashScript adds a file's content, if the path is that of a file that can be read.
func hashScript(hash io.Writer, path string) {
	const mostBytes = 64 << 20
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		_, _ = io.CopyN(hash, file, mostBytes) // it fails at the end of any shorter file
	}
}

func (p *program) dependsOn(cases []Case) any { return []any{p.files, cases} }

func (p *program) grade(ctx context.Context, cases []Case) ([]Outcome, error) {
	var input bytes.Buffer
	for _, c := range cases {
		c.Answers = append([]string{}, c.Answers...) // a list, and never null
		if err := json.NewEncoder(&input).Encode(c); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	output := limitedBuffer{onFull: cancel}
	var complaints tailBuffer
	cmd := exec.CommandContext(ctx, p.arguments[0], p.arguments[1:]...) //nolint:gosec // running the user's program is the purpose
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = p.dir, &input, &output, &complaints
	cmd.WaitDelay = time.Second
	killChildrenToo(cmd)
	err := cmd.Run()
	switch {
	case output.full:
		return nil, fmt.Errorf("it printed more than the limit of %d MiB; print one short line for each reply", maxOutputBytes>>20)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return nil, fmt.Errorf("it failed (%w), saying %q", err, bytes.TrimSpace(complaints))
	}
	return parseScores(textfile.Decode(string(output.data)), cases)
}

func parseScores(output string, cases []Case) ([]Outcome, error) {
	var outcomes []Outcome
	for line := range strings.Lines(output) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		var printed struct {
			Score any
			Read  any
		}
		if json.Unmarshal([]byte(line), &printed) != nil {
			_ = json.Unmarshal([]byte(line), &printed.Score) // a bare score; anything else is refused below
		}
		score, isNumber := printed.Score.(float64)
		if passed, isBool := printed.Score.(bool); isBool {
			score = credit(passed)
		} else if !isNumber {
			return nil, fmt.Errorf(`it printed %.80q; print {"score": 0.5} for each reply, and all else to standard error`, strings.TrimSpace(line))
		}
		if err := checkScore(score); err != nil {
			return nil, err
		}
		read, _ := printed.Read.(string)
		outcomes = append(outcomes, Outcome{Score: score, Answer: read})
	}
	if len(outcomes) != len(cases) {
		return nil, fmt.Errorf("it printed %d scores for %d replies; print one line for each line that it reads", len(outcomes), len(cases))
	}
	return outcomes, nil
}

// limitedBuffer holds up to maxOutputBytes, and calls onFull past that.
type limitedBuffer struct {
	data   []byte
	full   bool
	onFull func()
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > maxOutputBytes {
		b.full = true
		b.onFull()
		return 0, io.ErrShortWrite
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// tailBuffer keeps the end of what is written, where a traceback names its cause.
type tailBuffer []byte

func (b *tailBuffer) Write(p []byte) (int, error) {
	const kept = 300
	*b = append(*b, p...)
	*b = (*b)[max(0, len(*b)-kept):]
	return len(p), nil
}
