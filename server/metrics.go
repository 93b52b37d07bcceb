package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// metrics has no label whose values a client can choose.
type metrics struct {
	handler                          http.Handler
	requests, problems, runs, audits *prometheus.CounterVec
	runSeconds                       *prometheus.HistogramVec
	steps                            prometheus.Counter
}

func newMetrics(s *Server) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("kvlab_", registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, read func() int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	queueGauges := func(prefix string, q *queue, slotsEach int) {
		gauge(prefix+"_running", "Slots of the queue in use.", func() int64 { busy, _ := q.load(); return int64((busy + slotsEach - 1) / slotsEach) })
		gauge(prefix+"_waiting", "Length of the queue.", func() int64 { _, waiting := q.load(); return int64(waiting) })
	}
	queueGauges("experiments", s.queue, experimentSlots)
	queueGauges("studies", s.studyQueue, 1)
	for name, t := range s.served {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "served_fallback", Help: "1 while a served name runs the full cache after its audit fired.", ConstLabels: prometheus.Labels{"name": name},
		}, func() float64 {
			if state, _ := s.describeServed(t); state.Fallback != "" {
				return 1
			}
			return 0
		})
	}
	gauge("sockets", "Open websockets.", func() int64 { n, _ := s.connected.state(); return int64(n) })
	gauge("streams", "Open streams.", func() int64 { n, _ := s.streaming.state(); return int64(n) })
	gauge("cache_bytes", "KV cache allocated by all models.", func() int64 { return s.models.usage().Bytes })
	gauge("prefix_cache_bytes", "Bytes in the prefix caches.", func() int64 { return s.models.usage().PrefixBytes })
	gauge("stored_bytes", "Size of the database.", func() int64 { n, _ := s.store.Bytes(); return n })
	return &metrics{
		handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: counter("requests_total", "HTTP requests by route.", "route"),
		problems: counter("problems_total", "Errors sent to clients, by code.", "code"),
		runs:     counter("runs_total", "Ended runs: done, reused, or the code of the failure.", "kind", "outcome"),
		audits:   counter("audits_total", "Audited requests: agreed, disagreed, skipped or failed.", "name", "outcome"),
		steps:    counter("steps_total", "Recorded steps.").WithLabelValues(),
		runSeconds: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "run_seconds", Help: "Time from acceptance to end.", Buckets: prometheus.ExponentialBuckets(0.1, 4, 10),
		}, []string{"kind"}),
	}
}
