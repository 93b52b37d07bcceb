package table

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// List returns the items of a cell that holds a list: in JSON or, as pandas leaves
// one in CSV, as Python prints it.
func (c Cell) List() ([]Cell, bool) {
	text := strings.TrimSpace(c.Text)
	var raw []json.RawMessage
	if !strings.HasPrefix(text, "[") || json.Unmarshal([]byte(text), &raw) != nil && json.Unmarshal(fromPython(text), &raw) != nil {
		return nil, false
	}
	items := make([]Cell, len(raw))
	for i, item := range raw {
		items[i], _ = jsonCell(string(item)) // part of valid JSON
	}
	return items, true
}

var (
	pythonToken = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.+-]+|\S`)
	pythonWords = map[string]string{"None": "null", "True": "true", "False": "false"}
)

// fromPython rewrites a Python literal as JSON. NumPy prints no commas between items.
func fromPython(text string) []byte {
	var out []byte
	afterValue := false
	for _, token := range pythonToken.FindAllString(text, -1) {
		if afterValue && !strings.Contains(",:]}", token) {
			out = append(out, ',')
		}
		afterValue = !strings.Contains(",:[{", token)
		if word, ok := pythonWords[token]; ok {
			token = word
		} else if len(token) > 1 && (token[0] == '\'' || token[0] == '"') {
			token = pythonString(token)
		}
		out = append(out, token...)
	}
	return out
}

func pythonString(token string) string {
	var b strings.Builder
	for rest := token[1 : len(token)-1]; rest != ""; {
		r, _, tail, err := strconv.UnquoteChar(rest, token[0])
		if err != nil {
			return token
		}
		b.WriteRune(r)
		rest = tail
	}
	quoted, _ := json.Marshal(b.String()) // a string always encodes
	return string(quoted)
}
