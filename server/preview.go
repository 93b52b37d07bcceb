package server

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
	evaltask "kvlab/internal/eval/task"
	"kvlab/server/protocol"
)

// A preview shows so many items, counts so many, and keeps so many notes and columns.
const previewShown, previewCounted, previewNotes, previewColumns = 3, 2000, 10, 256

func (s *Server) preview(r *http.Request) (preview protocol.Preview, err error) {
	text, err := io.ReadAll(r.Body)
	if err != nil {
		return preview, err
	}
	ctx := r.Context()
	if err := s.limitCostly(ctx, func() error { return s.readPreview(ctx, text, &preview) }); err != nil {
		preview.Problem = s.problem(ctx, err)
		preview.Problem.Line = 0 // it is the file's, which the message names
	}
	return preview, nil
}

func (s *Server) readPreview(ctx context.Context, text []byte, preview *protocol.Preview) error {
	var spec evaltask.Spec
	if err := allowValues(text, studyValues); err != nil {
		return err
	}
	if err := spec.UnmarshalJSON(text); err != nil {
		return err
	}
	if spec.File == "" {
		return experiment.Invalidf("only a task from a file has a preview; give file")
	}
	if _, err := s.allowFile(spec.File); err != nil {
		return err
	}
	const bytesPerToken = 4
	env := evaltask.Env{
		Open: s.openFile, Rough: true, Count: func(text string) int { return (len(text) + bytesPerToken - 1) / bytesPerToken },
		AllowScorer: func(scorer score.Spec) error { return s.allowScorer(string(scorer)) },
		Note: func(note string) {
			if len(preview.Notes) < previewNotes {
				preview.Notes = append(preview.Notes, note)
			}
		},
	}
	row := spec.FirstRow(env)
	for i, column := range row.Columns[:min(len(row.Columns), previewColumns)] {
		if column != "" {
			preview.Columns, preview.FirstRow = append(preview.Columns, column), append(preview.FirstRow, abridge(row.Cells[i].Text))
		}
	}
	for item, err := range spec.Read(env) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if preview.Count == previewCounted {
			preview.More = true
			break
		}
		preview.Count++
		if len(preview.Items) < previewShown {
			preview.Items = append(preview.Items, previewOf(item))
		}
	}
	return nil
}

func previewOf(item evaltask.Item) protocol.PreviewItem {
	shown := protocol.PreviewItem{ID: abridge(item.ID), Question: abridge(item.Input.Question), Scorer: string(item.Scorer)}
	item.Input.Question = ""
	shown.Input = abridge(cmp.Or(item.Text(), item.Input.Reply))
	for _, answer := range slices.Concat(item.References...) {
		shown.Answers = append(shown.Answers, abridge(answer))
	}
	return shown
}

// abridge keeps both ends of a long text, as a question may stand at either.
func abridge(text string) string {
	const end = 160
	if len(text) <= 3*end {
		return text
	}
	return strings.ToValidUTF8(text[:end]+" […] "+text[len(text)-end:], "")
}
