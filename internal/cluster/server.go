package cluster

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"kvlab/engine/experiment"
)

// minToken is the shortest token of an embedded server. Its public key derives
// from the token, so a short one could be found by trial.
const minToken = 16

// Server is a NATS server inside this process.
type Server struct{ nats *server.Server }

// Serve listens on addr, with TLS, for clients that know the token. Its streams
// are kept in dir, so a later Serve goes on where this one ended.
func Serve(addr, dir, token string) (*Server, error) {
	host, portText, err := net.SplitHostPort(addr)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	switch {
	case err != nil || portErr != nil:
		return nil, experiment.Invalidf("cannot listen on %.70q; write the address as HOST:PORT, such as 0.0.0.0:4222", addr)
	case len(token) < minToken:
		return nil, experiment.Invalidf("the token has %d characters; give %d or more, or none to have one made", len(token), minToken)
	}
	config, err := serverTLS(token)
	if err != nil {
		return nil, err
	}
	options := &server.Options{
		Host: host, Port: int(port), Authorization: token, TLSConfig: config, TLSTimeout: 10, AuthTimeout: 10,
		JetStream: true, StoreDir: dir, MaxPayload: maxMessage, NoSigs: true, NoLog: true,
	}
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	log := &fatalLog{}
	s.SetLogger(log, false, false)
	s.Start()
	if log.err != nil || !s.ReadyForConnections(30*time.Second) {
		s.Shutdown()
		return nil, errors.Join(fmt.Errorf("cannot serve workers on %s; choose another address with --listen", addr), log.err)
	}
	return &Server{nats: s}, nil
}

// URL is the server's address from this machine.
func (s *Server) URL() string { return s.url("127.0.0.1") }

// PublicURL is its address from other machines, as far as this one can tell.
func (s *Server) PublicURL() string {
	name, _ := os.Hostname() // without one, the user fills it in
	return s.url(cmp.Or(name, "HOST"))
}

// url uses the given host if the server listens on all addresses.
func (s *Server) url(host string) string {
	addr, ok := s.nats.Addr().(*net.TCPAddr)
	if ok && addr.IP.IsUnspecified() {
		return "nats://" + net.JoinHostPort(host, strconv.Itoa(addr.Port))
	}
	return "nats://" + addr.String()
}

// Close stops the server and leaves its streams on disk.
func (s *Server) Close() {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
}

// fatalLog keeps the reason for which a server did not start, which it gives in no other way.
type fatalLog struct{ err error }

func (l *fatalLog) Fatalf(format string, args ...any) { l.err = fmt.Errorf(format, args...) }
func (*fatalLog) Noticef(string, ...any)              {}
func (*fatalLog) Warnf(string, ...any)                {}
func (*fatalLog) Errorf(string, ...any)               {}
func (*fatalLog) Debugf(string, ...any)               {}
func (*fatalLog) Tracef(string, ...any)               {}

// tokenKey derives the server's TLS key from the token. A worker that has the
// token can then recognise the server, with no certificate to hand out.
func tokenKey(token string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte("kvlab cluster key\x00" + token))
	return ed25519.NewKeyFromSeed(seed[:])
}

func serverTLS(token string) (*tls.Config, error) {
	key := tokenKey(token)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().AddDate(10, 0, 0)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}},
	}, nil
}
