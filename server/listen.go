package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/store"
)

// DefaultAddr is where a server listens if Listener names no address.
const DefaultAddr = "127.0.0.1:7878"

const maxHeaderBytes = 64 << 10

// Listener says how ListenAndServe meets the network.
type Listener struct {
	// Addr is host:port. Port 0 takes a free one.
	Addr string
	TLS  *tls.Config
	// Drain is how long accepted work may go on once the context has ended.
	Drain time.Duration
	// Ready is given the notebook's address, and the file that holds the token if
	// one was generated. Without Ready, they are logged.
	Ready func(url, tokenFile string)
}

// ListenAndServe serves until ctx ends. If other machines can reach the server and
// there is no token, it uses the one in the data folder, which it generates if need be.
func ListenAndServe(ctx context.Context, l Listener, o Options) error {
	l.Addr = cmp.Or(l.Addr, DefaultAddr)
	if _, _, err := net.SplitHostPort(l.Addr); err != nil {
		return experiment.Invalidf("cannot listen on %q; write the address as host:port, such as %s", l.Addr, DefaultAddr)
	}
	tokenFile, err := ensureToken(l.Addr, &o)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", l.Addr)
	if err != nil {
		return fmt.Errorf("%w; stop what uses the address, or name another with --addr", err)
	}
	s, err := New(o)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	address := cmp.Or(o.URL, addressOf(listener, l.TLS != nil))
	if l.TLS != nil {
		listener = tls.NewListener(listener, l.TLS)
	} else if !isLoopback(l.Addr) && s.guard.public.Scheme != "https" {
		s.log.Warn("without TLS, the token and the prompts cross the network in the clear")
	}
	if l.Ready != nil {
		l.Ready(address, tokenFile)
	} else {
		s.log.Info("serving", "url", address, "token_file", tokenFile)
	}
	return s.serve(ctx, listener, l)
}

func (s *Server) serve(ctx context.Context, listener net.Listener, l Listener) (err error) {
	hs := &http.Server{
		Handler: s, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug), MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, WriteTimeout: 10 * time.Minute, IdleTimeout: 2 * time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- hs.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	if runs, _ := s.working.state(); runs > 0 {
		s.log.Info("draining", "runs", runs, "at_most", l.Drain.String())
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.Drain)
	defer cancel()
	// Clients may still come and follow while work drains, but none while the store closes.
	s.working.drain(drain)
	farewell, cancelFarewell := context.WithTimeout(context.WithoutCancel(ctx), farewellTime)
	defer cancelFarewell()
	if hs.Shutdown(farewell) != nil {
		err = errors.Join(err, hs.Close())
	}
	return errors.Join(err, s.Close())
}

func addressOf(listener net.Listener, secure bool) string {
	u := url.URL{Scheme: "http", Host: listener.Addr().String(), Path: "/"}
	if secure {
		u.Scheme = "https"
	}
	if name, err := os.Hostname(); err == nil && net.ParseIP(u.Hostname()).IsUnspecified() {
		u.Host = net.JoinHostPort(name, u.Port())
	}
	return u.String()
}

// ensureToken keeps a generated token in a file, so that it is in no log and outlasts a restart.
func ensureToken(addr string, o *Options) (file string, err error) {
	public, err := url.Parse(o.URL)
	if o.Token != "" || isLoopback(addr) && (err != nil || public.Host == "" || isLoopback(public.Host)) {
		return "", nil
	}
	if o.Data == "" {
		if o.Data, err = store.DefaultDir(); err != nil {
			return "", err
		}
	}
	file = filepath.Join(o.Data, "token")
	data, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	o.Token = strings.TrimSpace(string(data))
	if o.Token != "" {
		return file, nil
	}
	o.Token = rand.Text()
	if err := os.MkdirAll(o.Data, 0o700); err != nil {
		return "", err
	}
	return file, os.WriteFile(file, []byte(o.Token+"\n"), 0o600)
}
