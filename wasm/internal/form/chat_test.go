package form

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

func parsed(t *testing.T, source string) *Form {
	t.Helper()
	f, err := Parse(source)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, source)
	}
	return f
}

func meaning(t *testing.T, source string) string {
	t.Helper()
	spec, err := experiment.Parse([]byte(source))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, source)
	}
	data, _ := json.Marshal(spec)
	return string(data)
}

func TestAChatIsEditedAndKeepsTheRest(t *testing.T) {
	source := parsed(t, "# why\nprompt: Hi\nbudget: 8 # small").AsChat(Messages)
	source = parsed(t, source).AddMessage(Messages, "user")
	source = parsed(t, source).SetMessage(Messages, 1, "role", "assistant")
	source = parsed(t, source).SetMessage(Messages, 1, "content", "no: 12\n# two lines")
	source = parsed(t, source).AddMessage(Messages, "user")
	source = parsed(t, source).AsChat(Turns)
	source = parsed(t, source).RemoveMessage(Turns, 2)
	want := `{"turns":[{"role":"user","content":"Hi"},{"role":"assistant","content":"no: 12\n# two lines"}],"budget":8}`
	if meaning(t, source) != want || !strings.Contains(source, "# why") || !strings.Contains(source, "# small") {
		t.Errorf("got %s from:\n%s", meaning(t, source), source)
	}
}

func TestAPastedChatRunsAsItWasSent(t *testing.T) {
	const hello = `"messages":[{"role":"user","content":"007"}]`
	const call = `"tool_calls":[{"id":"1","function":{"name":"f","arguments":"{\"b\": 1}"}}]`
	for pasted, want := range map[string]string{
		`[{"role": "User", "content": [{"type": "text", "text": "007"}]}]`:                                                  `{` + hello + `} []`,
		"- role: user\r\n  content: '007'\r\n":                                                                              `{` + hello + `} []`,
		`{"custom_id": "a", "body": {"model": "m", ` + hello + `, "max_completion_tokens": 9, "stop": "12", "seed": null}}`: `{` + hello + `,"max_tokens":9,"stop":["12"]} [model]`,
		`{"system": "Be brief.", "messages": [{"role": "assistant", "content": null, ` + call + `}]}`:                       `{"messages":[{"role":"system","content":"Be brief."},{"role":"assistant","content":"",` + call + `}]} []`,
	} {
		source, ignored, err := parsed(t, "prompt: Old\nraw: true").PasteChat(Messages, pasted)
		if err != nil {
			t.Fatalf("%s: %v", pasted, err)
		}
		wanted, list, _ := strings.Cut(want, "} [")
		if got := meaning(t, source); got != meaning(t, wanted+"}") || fmt.Sprint(ignored) != "["+list {
			t.Errorf("%s gives %s and ignores %v, want %s", pasted, got, ignored, want)
		}
	}
	for pasted, words := range map[string]string{"Hello": "no messages", `{"input": []}`: "no messages", `[{"content": "x"}]`: "message 1", `[{`: ""} {
		if _, _, err := parsed(t, "").PasteChat(Messages, pasted); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gives %v", pasted, err)
		}
	}
}

func FuzzPasteChat(f *testing.F) {
	f.Add(`{"system": "a", "messages": ["b"], "tools": []}`)
	f.Fuzz(func(t *testing.T, pasted string) {
		if source, _, err := parsed(t, "prompt: Old").PasteChat(Turns, pasted); err == nil && len(parsed(t, source).Chat(Turns)) == 0 {
			t.Errorf("no chat in:\n%s", source)
		}
	})
}

func TestAnErrorIsTracedToItsField(t *testing.T) {
	f := parsed(t, "prompt: Hi\nbudget: abc\ntemperature: -1\npolicies:\n  - h2o\n  - {name: lazy, window: 99}\n  - {name: lazy, window: 4}")
	for _, c := range []struct {
		line    int
		message string
		want    Fault
	}{
		{2, `the value "abc" is not possible`, Fault{Key: "budget"}},
		{0, "temperature is -1; give 0", Fault{Key: "temperature"}},
		{0, "policy lazy window=4: window 4 is too small", Fault{Key: "policies", Policy: 2, Option: "window"}},
		{0, "policy h2o: budget 2 is below recent 4", Fault{Key: "budget"}},
		{0, "policy h2o: it cannot run here", Fault{Key: "policies"}},
		{0, "the model cannot be found", Fault{}},
	} {
		if got := f.Locate(c.line, c.message); got != c.want {
			t.Errorf("%s is traced to %+v, want %+v", c.message, got, c.want)
		}
	}
}
