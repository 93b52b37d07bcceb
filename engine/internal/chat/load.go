package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/text"
)

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	tokenizer *text.Tokenizer
	// variants has the template "default" and, for some models, "tool_use".
	variants map[string]*variant
}

// Load reads the template of chat_template.jinja, or else of tokenizer_config.json.
// A model that has none loads too, and refuses chats.
func Load(dir string, tokenizer *text.Tokenizer) (*Template, error) {
	var files [2]string
	for i, name := range []string{"tokenizer_config.json", "chat_template.jinja"} {
		var err error
		files[i], err = text.ReadFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	sources, err := parseTemplates(cmp.Or(files[0], "{}"))
	if err != nil {
		return nil, experiment.Invalidf("model in %s: tokenizer_config.json is damaged (%v); delete it and download it again", dir, err)
	}
	if files[1] != "" {
		sources["default"] = files[1]
	}
	t := &Template{tokenizer: tokenizer, variants: map[string]*variant{}}
	for name, source := range sources {
		t.setVariant(name, source)
	}
	return t, nil
}

// parseTemplates reads one template, or a list of named ones.
func parseTemplates(configJSON string) (map[string]string, error) {
	var config struct {
		Template json.RawMessage `json:"chat_template"`
	}
	if err := json.Unmarshal([]byte(configJSON), &config); err != nil {
		return nil, err
	}
	raw := config.Template
	templates := map[string]string{}
	var one string
	if raw == nil || json.Unmarshal(raw, &one) == nil {
		if one != "" {
			templates["default"] = one
		}
		return templates, nil
	}
	var list []struct{ Name, Template string }
	err := json.Unmarshal(raw, &list)
	for _, entry := range list {
		templates[entry.Name] = entry.Template
	}
	return templates, err
}
