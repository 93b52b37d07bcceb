package server

import (
	"encoding/json"
	"testing"

	"kvlab/server/protocol"
)

func TestKilledStudySaysWhereItStopped(t *testing.T) {
	const text = "tasks: [{kind: needle, items: 400, length: 256}]\nmax_tokens: 2\npolicies: [streaming]\nbudgets: [16]\n"
	data := t.TempDir()
	c, kill := startVictim(t, data)
	conn := must(c.Dial(t.Context()))(t)
	defer conn.Close()
	var seen int64
	_, _ = conn.Do(t.Context(), protocol.Request{Type: protocol.TypeStudy, Study: json.RawMessage(asJSON(text))}, func(f protocol.Frame) {
		if seen == 0 && f.Progress != nil && f.Detail == "items" && f.Done > 0 {
			seen = f.Done
			kill()
		}
	})
	c, kill = startVictim(t, data)
	defer kill()
	var check protocol.Check
	must(0, c.Call(t.Context(), protocol.RouteCheck, []byte(text), &check, protocol.KindStudy))(t)
	if at := check.Stopped; seen == 0 || at == nil || at.Done < seen || at.Total != 400 {
		t.Errorf("killed after %d items, the check is %s", seen, asJSON(check))
	}
}
