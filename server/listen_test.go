package server

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"kvlab/server/client"
	"kvlab/server/protocol"
)

func TestListenWithTLSAndDrain(t *testing.T) {
	// httptest has a certificate for loopback, and a client that trusts it.
	donor := httptest.NewTLSServer(http.NotFoundHandler())
	donor.Close()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var log logBuffer
	ready, ended := make(chan string), make(chan error)
	listener := Listener{Addr: "127.0.0.1:0", TLS: donor.TLS, Drain: time.Minute, Ready: func(url, _ string) { ready <- url }}
	o := Options{Data: t.TempDir(), Model: tinyModel, Token: testToken, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	go func() { ended <- ListenAndServe(ctx, listener, o) }()
	c := client.Client{URL: <-ready, Token: testToken, HTTP: donor.Client()}
	conn := must(c.Dial(t.Context()))(t)
	defer conn.Close()

	taken := Listener{Addr: strings.Trim(strings.TrimPrefix(c.URL, "https://"), "/")}
	if err := ListenAndServe(ctx, taken, Options{Data: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "--addr") {
		t.Errorf("a second server on the address got %v", err)
	}
	spec := seeded(t, 1)
	spec.MaxTokens = 300
	_, result, err := conn.Run(t.Context(), spec, func(protocol.Frame) { stop() })
	if err != nil || len(result.Lanes[0].Tokens) != 300 || <-ended != nil {
		t.Errorf("a run accepted before the signal ended in %v\n%s", err, log.text())
	}
	if files := must(os.ReadDir(o.Data))(t); len(files) != 3 { // the database, its reserve and the lock
		t.Errorf("a clean stop left %v", files)
	}
}
