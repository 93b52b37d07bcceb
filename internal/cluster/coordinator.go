package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"kvlab/engine/experiment"
)

// Coordinator hands out jobs and collects their results.
type Coordinator struct {
	conn    *nats.Conn
	js      jetstream.JetStream
	queue   queue
	jobs    jetstream.Stream
	bucket  jetstream.KeyValue
	notice  Notice
	lease   time.Duration
	waiters sync.Map // a result's key → the chan struct{} of the call that awaits it
}

// Coordinate opens the queue and posts the notice. Jobs and results that an
// earlier coordinator of the same study left are taken over, and a queue whose
// coordinator lives is refused. A lease of 0 is DefaultLease.
func Coordinate(ctx context.Context, a Access, notice Notice, lease time.Duration) (*Coordinator, error) {
	q, err := newQueue(a.Queue)
	if err != nil {
		return nil, err
	}
	conn, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	notice.Version = version
	c := &Coordinator{conn: conn, queue: q, notice: notice, lease: cmp.Or(lease, DefaultLease)}
	if err := c.claim(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	if err := c.open(ctx); err != nil {
		conn.Close()
		return nil, fmt.Errorf("open the queue %s, which needs a server with JetStream: %w", q, err)
	}
	return c, nil
}

// claim refuses a queue whose coordinator still answers. Two would clear each other's
// jobs, and the first to finish would send the other's workers home.
func (c *Coordinator) claim(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if reply, err := c.conn.RequestWithContext(ctx, c.queue.owner(), nil); err == nil {
		return experiment.Invalidf("the study %.40q is running on the queue %s; give this study and its workers another with --queue", reply.Data, c.queue)
	}
	study := []byte(c.notice.Study)
	_, err := c.conn.Subscribe(c.queue.owner(), func(m *nats.Msg) { _ = m.Respond(study) }) // the asker may have left
	return err
}

func (c *Coordinator) open(ctx context.Context) (err error) {
	if c.js, err = jetstream.New(c.conn); err != nil {
		return err
	}
	// One message a subject makes it harmless to queue a job twice.
	c.jobs, err = c.js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name: c.queue.stream(), Subjects: []string{c.queue.subject("*")}, Retention: jetstream.WorkQueuePolicy,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
	})
	if err != nil {
		return err
	}
	_, err = c.jobs.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: c.lease, MaxAckPending: -1, MaxWaiting: 1 << 14,
	})
	if err != nil {
		return err
	}
	if c.bucket, err = c.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: c.queue.bucket()}); err != nil {
		return err
	}
	if earlier, err := readNotice(ctx, c.bucket); ignore(err, jetstream.ErrKeyNotFound) != nil {
		return err
	} else if earlier != c.notice {
		if err := c.clear(ctx); err != nil {
			return err
		}
	}
	return errors.Join(c.watch(ctx), c.post(ctx))
}

func readNotice(ctx context.Context, bucket jetstream.KeyValue) (n Notice, err error) {
	entry, err := bucket.Get(ctx, noticeKey)
	if err != nil {
		return n, err
	}
	err = json.Unmarshal(entry.Value(), &n)
	return n, err
}

func (c *Coordinator) post(ctx context.Context) error {
	data, err := json.Marshal(c.notice)
	if err == nil {
		_, err = c.bucket.Put(ctx, noticeKey, data)
	}
	return err
}

// clear removes all jobs and results, and with them all of a study's text.
func (c *Coordinator) clear(ctx context.Context) error {
	results, err := c.js.Stream(ctx, "KV_"+c.queue.bucket())
	if err != nil {
		return err
	}
	all := jetstream.WithPurgeSubject("$KV." + c.queue.bucket() + "." + resultPrefix + "*")
	return errors.Join(c.jobs.Purge(ctx), results.Purge(ctx, all))
}

// watch wakes the call that waits for each result. It ends with the connection.
func (c *Coordinator) watch(ctx context.Context) error {
	watcher, err := c.bucket.Watch(context.WithoutCancel(ctx), resultPrefix+"*",
		jetstream.MetaOnly(), jetstream.UpdatesOnly(), jetstream.IgnoreDeletes())
	if err != nil {
		return err
	}
	go func() {
		for entry := range watcher.Updates() {
			if entry == nil {
				continue
			}
			if wake, ok := c.waiters.LoadAndDelete(entry.Key()); ok {
				close(wake.(chan struct{}))
			}
		}
	}()
	return nil
}

// Do queues a job and waits for a worker's result. The key is letters and digits,
// and is the same for the same job. However often a job runs, Do returns one result.
func (c *Coordinator) Do(ctx context.Context, key string, job []byte) ([]byte, error) {
	if err := checkSize(c.conn, "job", len(job)); err != nil {
		return nil, err
	}
	defer c.waiters.Delete(resultPrefix + key)
	for {
		wake := make(chan struct{})
		c.waiters.Store(resultPrefix+key, wake)
		r, err := c.collectOrQueue(ctx, key, job)
		switch {
		case r != nil && r.Error != "":
			return nil, errors.New(r.Error)
		case r != nil:
			return r.Value, nil
		case err != nil && !transient(err):
			return nil, err
		}
		// Looking again now and then covers whatever a lost connection swallowed.
		select {
		case <-wake:
		case <-time.After(c.lease):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *Coordinator) collectOrQueue(ctx context.Context, key string, job []byte) (*result, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	entry, err := c.bucket.Get(ctx, resultPrefix+key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		_, err := c.js.Publish(ctx, c.queue.subject(key), job)
		if err != nil && strings.Contains(err.Error(), "maximum messages per subject exceeded") {
			return nil, nil // it is queued already; the server has no code of its own for this
		}
		return nil, err
	} else if err != nil {
		return nil, err
	}
	var r result
	if err := json.Unmarshal(entry.Value(), &r); err != nil {
		return nil, err
	}
	// A result is handed over once, so that asking again for a failed job runs it again.
	return &r, c.bucket.Purge(ctx, entry.Key())
}

// transient reports whether an error may pass when a connection or a server comes back.
func transient(err error) bool {
	for _, e := range []error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrReconnectBufExceeded,
		nats.ErrDisconnected, jetstream.ErrNoStreamResponse,
	} {
		if errors.Is(err, e) {
			return true
		}
	}
	return false
}

// Finish empties the queue and sends the workers home.
func (c *Coordinator) Finish(ctx context.Context) error {
	c.notice.Done = true
	return errors.Join(c.post(ctx), c.clear(ctx))
}

// Close leaves the queue as it is, for another coordinator to take over.
func (c *Coordinator) Close() { c.conn.Close() }
