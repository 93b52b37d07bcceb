package task

import (
	"cmp"
	"encoding/json"
	"iter"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/table"
)

// This file turns the rows of a file into one row for each item.

type rows = iter.Seq2[table.Row, error]

var (
	// requestColumns hold a whole request, as in the input of a batch.
	requestColumns = []string{"body", "params", "request", "request_body"}
	// A file with a row for each message has one of each of these.
	roleColumns    = []string{"role", "speaker", "sender", "from"}
	contentColumns = []string{"content", "text", "message", "value"}
	// orderColumns, if one is there, put a conversation's rows in order.
	orderColumns = []string{"turn", "turn_index", "message_index", "position", "sequence", "seq", "timestamp", "created_at"}
)

// firstOf finds the first of the columns that the row has.
func firstOf(row table.Row, columns []string) (column string, cell table.Cell) {
	for _, column := range columns {
		if cell, ok := row.Get(column); ok {
			return column, cell
		}
	}
	return "", table.Cell{}
}

// statesInput reports whether the task itself says where an item's input is.
func (s Spec) statesInput() bool {
	return slices.ContainsFunc([]string{"messages", "turns", "prompt", "question"}, s.given)
}

// openRequest puts the keys of a wrapped request beside the row's own.
func (s Spec) openRequest(row table.Row) table.Row {
	_, cell := firstOf(row, requestColumns)
	request, _ := cell.Object()
	if input, _ := firstOf(request, []string{"messages", "input", "prompt", "contents"}); input == "" || s.statesInput() {
		return row
	}
	opened := table.Row{Line: row.Line, Semicolons: row.Semicolons}
	for i, column := range row.Columns {
		if column == "custom_id" && !slices.Contains(row.Columns, "id") {
			opened.Add("id", row.Cells[i])
		} else {
			opened.Add(column, row.Cells[i])
		}
	}
	for i, column := range request.Columns {
		opened.Add(column, request.Cells[i])
	}
	return opened
}

// isMessage reports a row that is one message, and no whole item.
func (s Spec) isMessage(row table.Row) bool {
	role, _ := firstOf(row, roleColumns)
	content, _ := firstOf(row, contentColumns)
	input, _ := firstOf(row, slices.Concat(partColumns["messages"][:1], partColumns["prompt"], partColumns["question"]))
	return role != "" && content != "" && input == "" && !s.statesInput() && s.kind() != kindPerplexity
}

// conversationOf is the id of the conversation that a message belongs to.
func (s Spec) conversationOf(row table.Row) (string, error) {
	r := s.newRecord(row)
	cell, found := r.find("group")
	if !found {
		_, cell = firstOf(row, []string{"conversation", "session", "thread", "chat"})
	}
	if r.err == nil && cell.Empty() {
		r.failf("the row is one message, and names no conversation; fill in conversation_id, or name its column with columns: {group: NAME}")
	}
	if r.err != nil {
		return "", row.Errorf("%v", r.err)
	}
	return strings.Clone(cell.Key()), nil
}

// joinMessages gives one row for each conversation. As conversations may be mixed, a
// first pass counts their rows, so that the second holds only those that are under way.
func (s Spec) joinMessages(first, second rows) rows {
	return func(yield func(table.Row, error) bool) {
		counts, begun := map[string]int{}, map[string][]table.Row{}
		for row := range first {
			if id, err := s.conversationOf(row); err == nil {
				counts[id]++
			}
		}
		for row, err := range second {
			var id string
			if err == nil {
				id, err = s.conversationOf(row)
			}
			if err == nil {
				begun[id] = append(begun[id], row)
				if len(begun[id]) < counts[id] {
					continue
				}
				row, err = joinConversation(id, begun[id])
				delete(begun, id)
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

// messageKeys are the columns that belong to one message, beside its role and content.
var messageKeys = []string{"tool_calls", "tool_call_id", "reasoning_content"}

// joinConversation takes each column that is not a message's own from the last row that fills it.
func joinConversation(id string, messageRows []table.Row) (table.Row, error) {
	joined := table.Row{Line: messageRows[0].Line, Semicolons: messageRows[0].Semicolons}
	if len(messageRows) > experiment.MaxMessages {
		return joined, joined.Errorf("conversation %.60q has %d messages; the limit is %d", id, len(messageRows), experiment.MaxMessages)
	}
	sortMessages(messageRows)
	var messages []map[string]any
	for _, row := range messageRows {
		_, role := firstOf(row, roleColumns)
		_, content := firstOf(row, contentColumns)
		message := map[string]any{"role": role.Text, "content": content.Text}
		if content.JSON {
			message["content"] = json.RawMessage(content.Text)
		}
		for _, key := range messageKeys {
			cell, _ := row.Get(key)
			if key == "tool_calls" && json.Valid([]byte(cell.Text)) {
				message[key] = json.RawMessage(cell.Text)
			} else if !cell.Empty() {
				message[key] = cell.Text
			}
		}
		messages = append(messages, message)
	}
	joined.Add("id", table.Cell{Text: id})
	joined.Add("messages", table.Cell{Text: string(marshal(messages)), JSON: true})
	own := slices.Concat(roleColumns, contentColumns, orderColumns, messageKeys)
	for _, filled := range []bool{true, false} {
		for _, row := range slices.Backward(messageRows) {
			for i, column := range row.Columns {
				if row.Cells[i].Empty() != filled && !slices.Contains(own, column) {
					joined.Add(column, row.Cells[i])
				}
			}
		}
	}
	return joined, nil
}

var isoDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d`)

// sortMessages leaves the file's order unless every row has a number, or a date that sorts as text.
func sortMessages(messageRows []table.Row) {
	place := func(row table.Row) string {
		_, cell := firstOf(row, orderColumns)
		return strings.TrimSpace(cell.Text)
	}
	number := func(row table.Row) float64 {
		v, err := strconv.ParseFloat(place(row), 64)
		if err != nil {
			return math.NaN()
		}
		return v
	}
	switch {
	case !slices.ContainsFunc(messageRows, func(row table.Row) bool { return math.IsNaN(number(row)) }):
		slices.SortStableFunc(messageRows, func(a, b table.Row) int { return cmp.Compare(number(a), number(b)) })
	case !slices.ContainsFunc(messageRows, func(row table.Row) bool { return !isoDate.MatchString(place(row)) }):
		slices.SortStableFunc(messageRows, func(a, b table.Row) int { return cmp.Compare(place(a), place(b)) })
	}
}
