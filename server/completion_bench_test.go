package server

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/internal/testcert"
	"kvlab/server/protocol"
)

// servingLab serves h2o on the default model, under a bound so wide that the audit does not fire.
func servingLab(b *testing.B, audit float64, weights string) *lab {
	o := serving(testcert.Write(b, defaultModel(b), "h2o:budget=64", func(c *certify.Certificate) {
		c.Settings["max_tokens"], c.Disagreement.UpperLimit = 64, 0.99
		c.Settings["weights"] = weights
	}))
	o.Model, o.Audit, o.Engine.PrefixBytes = defaultModel(b), audit, 512<<20
	l := newLab(b, o)
	l.device.Backend = engine.CPU(0)
	l.load(1, 1)
	return l
}

var benchRequests atomic.Int64

// load has so many clients share so many chats of about 50 and 64 tokens, and gives
// the time for each chat, with the audits that they leave.
func (l *lab) load(clients, chats int) time.Duration {
	start := time.Now()
	var left atomic.Int64
	left.Store(int64(chats))
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for left.Add(-1) >= 0 {
				chat := map[string]any{"model": "support", "messages": []string{asJSON(benchRequests.Add(1)) + " people came to the harbour. Tell me a story about them."}}
				if err := l.try(protocol.RouteChatCompletions, chat); err != nil {
					l.t.Error(err)
				}
			}
		})
	}
	all.Wait()
	eventually(l.t, "the audits end", func() bool { audits, _ := l.server.auditing.state(); return audits == 0 })
	return time.Since(start) / time.Duration(chats)
}

// BenchmarkSixteenClients gives their tokens a second as a multiple of one client's.
func BenchmarkSixteenClients(b *testing.B) {
	for name, weights := range map[string]string{"16-bit": "", "q8": "q8"} {
		b.Run(name, func(b *testing.B) {
			l := servingLab(b, 0, weights)
			reportRatio(b, "sixteen/one", func() time.Duration { return l.load(1, 2) }, func() time.Duration { return l.load(16, 32) })
		})
	}
}

// BenchmarkAudit gives the throughput of 16 clients under an audit of 5% as a share of that with none.
func BenchmarkAudit(b *testing.B) {
	plain, audited := servingLab(b, 0, ""), servingLab(b, 0.05, "")
	reportRatio(b, "audited/plain", func() time.Duration { return plain.load(16, 80) }, func() time.Duration { return audited.load(16, 80) })
	b.ReportMetric(float64(audited.servedState().Audited)/float64(b.N), "audits/80")
}
