package task

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/table"
	"kvlab/internal/textfile"
)

const kindPerplexity = "perplexity"

// defaultPrefill is how many tokens of a passage are its prompt. It is small, so that
// nearly all of the text is scored.
const defaultPrefill = 8

var (
	textColumns    = []string{"text", "content", "document", "context", "passage", "prompt"}
	tableExtension = regexp.MustCompile(`(?i)\.(?:csv|tsv|jsonl?|ndjson|parquet|gz)$`)
)

// passages cuts each text of the file into passages, which every arm is fed.
func (r *fileReader) passages(yield func(Item, error) bool) {
	if r.env.Count == nil {
		yield(Item{}, endsFile{errors.New("perplexity needs the model's tokenizer")})
		return
	}
	texts := r.rows(r.note)
	if !tableExtension.MatchString(r.File) {
		texts = r.wholeFile
	}
	for row, err := range texts {
		switch {
		case err != nil && !yield(Item{}, rowFault(row, err)):
			return
		case err == nil && !r.cutText(row, yield):
			return
		}
	}
}

// wholeFile gives a plain text as one row.
func (r *fileReader) wholeFile(yield func(table.Row, error) bool) {
	data, err := io.ReadAll(io.LimitReader(textfile.NewReader(r.file), table.MaxRowBytes+1))
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	switch {
	case err != nil:
		yield(table.Row{}, err)
	case len(data) > table.MaxRowBytes:
		yield(table.Row{}, experiment.Invalidf("the text is longer than the limit of %d MiB; shorten it, or give its parts as rows of JSON Lines", table.MaxRowBytes>>20))
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		yield(table.Row{}, experiment.Invalidf("the file is not UTF-8 text; save it as UTF-8"))
	default:
		yield(table.Row{Line: 1, Columns: []string{"text"}, Cells: []table.Cell{{Text: text}}}, nil)
	}
}

// cutText yields the passages of one row, and reports whether more are wanted. The
// passages of a row are one group. Those of a plain text are not, or it would be one trial.
func (r *fileReader) cutText(row table.Row, yield func(Item, error) bool) bool {
	rec := r.newRecord(row)
	source := rec.item(func(*record, *Item) {})
	column, cell := firstOf(row, textColumns)
	if r.given("context") {
		cell = rec.part("context")
	} else if column == "" {
		rec.failf("the row has no text; name its column with columns: {context: NAME}. The columns are %.300s", strings.Join(row.Columns, ", "))
	}
	if rec.err != nil {
		return yield(Item{}, row.Errorf("%v", rec.err))
	}
	if tableExtension.MatchString(r.File) {
		source.Group = cmp.Or(source.Group, source.ID, digest(cell.Text)[:12])
	}
	length, prefill := r.passageSize()
	rest := cell.Text
	for n := 1; strings.TrimSpace(rest) != ""; n++ {
		passage := r.firstTokens(rest, length)
		rest = rest[len(passage):]
		prompt := r.firstTokens(passage, prefill)
		reply := passage[len(prompt):]
		if strings.TrimSpace(reply) == "" {
			r.remark(row.Line, "texts, or ends of texts, that are no longer than prefill are left out")
			continue
		}
		it := Item{Group: source.Group, Scorer: score.Perplexity, Tags: maps.Clone(source.Tags)}
		it.Input = experiment.Spec{Raw: true, Prompt: prompt, Reply: reply, MaxTokens: min(r.env.Count(reply), experiment.MaxSteps)}
		if source.ID != "" {
			it.ID = source.ID + "-" + strconv.Itoa(n)
		}
		if err := r.identify(&it, row.Line); err != nil {
			return yield(Item{}, row.Errorf("%v", err))
		}
		if !yield(it, nil) {
			return false
		}
	}
	return true
}

func (s Spec) passageSize() (length, prefill int) {
	length = defaultLength
	if len(s.Length) > 0 {
		length = s.Length[0]
	}
	return length, cmp.Or(s.Prefill, min(defaultPrefill, length/2))
}

// firstTokens is the longest start of the text that has at most so many tokens, and
// never empty. It ends before a space if one is near, so that no word is split.
func (r *fileReader) firstTokens(text string, tokens int) string {
	cut := func(size int) string {
		for size < len(text) && !utf8.RuneStart(text[size]) {
			size++
		}
		return text[:min(size, len(text))]
	}
	fits := func(size int) bool { return r.env.Count(cut(size)) <= tokens }
	high := 4 * tokens
	for ; fits(high); high *= 2 {
		if high >= len(text) {
			return text
		}
	}
	start := cut(max(1, sort.Search(high, func(size int) bool { return !fits(size) })-1))
	const longestWord = 24
	_, next := utf8.DecodeRuneInString(text[len(start):])
	space := strings.LastIndexFunc(text[:len(start)+next], unicode.IsSpace)
	words := strings.TrimRightFunc(text[:max(0, space)], unicode.IsSpace)
	if words != "" && len(start)-len(words) <= longestWord {
		return words
	}
	return start
}

func (s Spec) checkPassages() error {
	length, prefill := s.passageSize()
	switch {
	case len(s.Length) > 1:
		return experiment.Invalidf("perplexity takes one length; list the task once for each")
	case length < 2 || length > experiment.MaxSteps:
		return experiment.Invalidf("length is %d; give 2 to %d", length, experiment.MaxSteps)
	case prefill >= length:
		return experiment.Invalidf("prefill %d leaves nothing of length %d to score; lower it", prefill, length)
	}
	return nil
}
