// Package cluster spreads jobs over machines through NATS JetStream. A job and
// its result are opaque bytes under a key. Queueing, redelivery and persistence
// are JetStream's: a work-queue stream holds the jobs, and a key-value bucket the
// results and the coordinator's notice.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"

	"kvlab/engine/experiment"
)

const (
	// version changes with the layout of the streams or of a notice or result.
	version = 1
	// DefaultQueue is the name of the queue unless several studies share a server.
	DefaultQueue = "default"
	// DefaultLease is how long a silent worker keeps a job.
	DefaultLease = 15 * time.Second
	// maxDeliveries keeps a job that kills its worker from killing every worker for ever.
	maxDeliveries = 8
	// maxMessage bounds a job or a result. JetStream's file store takes records of
	// up to 32 MiB, with their subject and headers, whatever a server's max_payload.
	maxMessage = 32<<20 - 4096

	consumerName = "workers"
	noticeKey    = "notice"
	resultPrefix = "result."
)

// Notice tells workers what a coordinator is running, and on what.
type Notice struct {
	Version  int    `json:"version"`
	Study    string `json:"study"`
	Model    string `json:"model"`
	Weights  string `json:"weights"`
	Numerics string `json:"numerics"`
	Done     bool   `json:"done,omitempty"`
	// Rounding is "q8" if the weights are to be loaded in 8 bits.
	Rounding string `json:"rounding,omitempty"`
}

type result struct {
	Value []byte `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

// queue names the JetStream objects of one coordinator.
type queue string

var queueName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func newQueue(name string) (queue, error) {
	if name == "" {
		name = DefaultQueue
	}
	if !queueName.MatchString(name) {
		return "", experiment.Invalidf("queue name %.70q is not possible; give up to 64 letters, digits, - and _", name)
	}
	return queue(name), nil
}

func (q queue) stream() string            { return "kvlab-jobs-" + string(q) }
func (q queue) bucket() string            { return "kvlab-results-" + string(q) }
func (q queue) owner() string             { return "kvlab.owner." + string(q) }
func (q queue) subject(key string) string { return "kvlab.jobs." + string(q) + "." + key }

// checkSize refuses a job or a result that the server cannot store.
func checkSize(conn *nats.Conn, what string, size int) error {
	const headerBytes = 256
	switch allowed := int(conn.MaxPayload()); {
	case size+headerBytes > maxMessage:
		return fmt.Errorf("the %s takes %d bytes and JetStream stores at most 32 MiB; use shorter items, or fewer arms", what, size)
	case size+headerBytes > allowed:
		return fmt.Errorf("the %s takes %d bytes and the server allows %d; raise its max_payload", what, size, allowed)
	}
	return nil
}

// pause waits, and reports whether the context is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// ignore drops the errors that only say that the work was done before.
func ignore(err error, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
