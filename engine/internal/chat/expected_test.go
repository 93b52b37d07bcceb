package chat

import (
	"slices"
	"strings"
	"testing"

	"kvlab/engine/internal/text/texttest"
)

func TestChatsEqualApplyChatTemplate(t *testing.T) {
	type chatCase struct {
		Input
		Name, Text, Error string
		IDs               []int32
	}
	texttest.Each(t, func(t *testing.T, dir, expected string) {
		template := load(t, dir)
		for _, c := range texttest.Cases[chatCase](t, expected, "chats.jsonl") {
			got, err := template.Encode(c.Input)
			switch {
			case err != nil || c.Error != "":
				if err == nil || c.Error == "" || !strings.Contains(err.Error(), c.Error) {
					t.Errorf("%s: got the error %v, want %q", c.Name, err, c.Error)
				}
			case got.Text != c.Text:
				t.Errorf("%s\n got %q\nwant %q", c.Name, got.Text, c.Text)
			case !slices.Equal(got.IDs, c.IDs):
				t.Errorf("%s\n got %v\nwant %v", c.Name, got.IDs, c.IDs)
			default:
				checkSpans(t, c.Input, got)
				checkPlainContent(t, c.Input, got)
			}
		}
	})
}

// checkPlainContent holds for every template: a system or user message is kept, under its own role.
func checkPlainContent(t *testing.T, c Input, r *Rendered) {
	t.Helper()
	for i, m := range c.Messages {
		start, end := r.Content[i][0], r.Content[i][1]
		if m.Role != "user" && m.Role != "system" {
			continue
		}
		if m.Content == "/no_think" && start == end {
			continue // a switch, which SmolLM3's template takes out
		}
		if got := r.Text[start:end]; strings.TrimSpace(got) != strings.TrimSpace(m.Content) {
			t.Errorf("the content %q was found as %q", m.Content, got)
		}
		if start < end && !slices.ContainsFunc(r.Roles, func(s RoleSpan) bool { return s.Role == m.Role && s.Start <= start && end <= s.End }) {
			t.Errorf("%q is in no %s span of %v", m.Content, m.Role, r.Roles)
		}
	}
}

func checkSpans(t *testing.T, c Input, r *Rendered) {
	t.Helper()
	texttest.CheckOffsets(t, r.Text, r.IDs, r.Offsets)
	if len(r.Content) != len(c.Messages) || slices.ContainsFunc(r.Content, func(o [2]int) bool { return o[0] < 0 || o[0] > o[1] || o[1] > len(r.Text) }) {
		t.Fatalf("the content of %q is at %v", r.Text, r.Content)
	}
	covered := 0
	for i, s := range r.Roles {
		if s.Role == "tools" && i == len(r.Roles)-1 && i > 0 && s.Start < s.End && s.End <= len(r.Text) {
			break
		}
		if s.Start != covered || s.End < s.Start {
			t.Fatalf("the roles of %q are out of order: %v", r.Text, r.Roles)
		}
		covered = s.End
	}
	if covered != len(r.Text) {
		t.Fatalf("the roles %v do not cover %q", r.Roles, r.Text)
	}
}
