package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
)

// readInput reads a file, or standard input for "-".
func readInput(cmd *cobra.Command, path string) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, experiment.Invalidf("%v; check the path", err)
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	data, err := io.ReadAll(io.LimitReader(in, notebooks.MaxBytes+1))
	switch {
	case err != nil:
		return nil, experiment.Invalidf("%v; give a file", err)
	case len(data) > notebooks.MaxBytes:
		return nil, experiment.Invalidf("the input is larger than the limit of %d MiB; shorten it", notebooks.MaxBytes>>20)
	}
	return data, nil
}

func printJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// printable escapes the control characters with which text could steer a terminal.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsControl(r) && r != '\n' && r != '\t' || unicode.Is(unicode.Bidi_Control, r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// oneLine keeps text from breaking the row of a table.
func oneLine(s string) string { return strings.Join(strings.Fields(s), " ") }

func formatBytes(n int64) string {
	size, unit := float64(n), 0
	for ; size >= 1024 && unit < 3; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.*f %s", min(unit, 1), size, [...]string{"B", "KiB", "MiB", "GiB"}[unit])
}
