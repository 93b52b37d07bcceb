package cluster

import (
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

// Handler computes a job's result. Its error goes to the coordinator in place of one.
type Handler func(ctx context.Context, job []byte) ([]byte, error)

// Worker takes jobs from a queue.
type Worker struct {
	// Notice is what the coordinator had posted when the worker joined.
	Notice Notice

	conn   *nats.Conn
	queue  queue
	jobs   jetstream.Consumer
	bucket jetstream.KeyValue
}

var errDone = errors.New("the study is done")

// Join connects, and waits until a coordinator has work.
func Join(ctx context.Context, a Access) (*Worker, error) {
	q, err := newQueue(a.Queue)
	if err != nil {
		return nil, err
	}
	conn, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	w := &Worker{conn: conn, queue: q}
	for deadline := time.Now().Add(a.Patience); ; {
		switch err = w.open(ctx); {
		case err == nil:
			return w, nil
		case experiment.IsInvalid(err):
		case time.Now().After(deadline):
			err = fmt.Errorf("no study has used the queue %s within %s; start one with kvlab study --cluster: %w", q, a.Patience, err)
		case pause(ctx, 250*time.Millisecond):
			continue
		}
		conn.Close()
		return nil, errors.Join(ctx.Err(), err)
	}
}

func (w *Worker) open(ctx context.Context) error {
	js, err := jetstream.New(w.conn)
	if err != nil {
		return err
	}
	if w.bucket, err = js.KeyValue(ctx, w.queue.bucket()); err != nil {
		return err
	}
	switch w.Notice, err = readNotice(ctx, w.bucket); {
	case err != nil:
		return err
	case w.Notice.Done:
		return errDone
	case w.Notice.Version != version:
		return experiment.Invalidf("the coordinator speaks version %d and this worker version %d; install the same kvlab on both",
			w.Notice.Version, version)
	}
	w.jobs, err = js.Consumer(ctx, w.queue.stream(), consumerName)
	return err
}

// Work runs up to slots jobs at a time until the study is done. It refuses to
// start unless the weights and numerics are the coordinator's.
func (w *Worker) Work(ctx context.Context, weights, numerics string, slots int, handle Handler) error {
	if err := w.Notice.admit(weights, numerics); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	w.conn.SetClosedHandler(func(*nats.Conn) { stop(errors.New("the coordinator's server is gone, and did not come back")) })
	// A request for a job is seen to its end, or the job would wait out its lease.
	asking, stopAsking := context.WithCancel(context.WithoutCancel(ctx))
	defer stopAsking()
	var group sync.WaitGroup
	group.Go(func() {
		err := w.follow(ctx, weights, numerics)
		stop(err)
		if errors.Is(err, errDone) {
			stopAsking()
		}
	})
	unfinished := make(chan jetstream.Msg, slots)
	for range slots {
		group.Go(func() {
			for ctx.Err() == nil {
				msg, err := w.next(asking)
				if err == nil {
					if err = w.run(ctx, msg, handle); err != nil && ctx.Err() != nil {
						unfinished <- msg
					}
				}
				if ignore(err, nats.ErrTimeout) != nil {
					pause(ctx, 250*time.Millisecond) // the server is away; the job, if any, will be delivered again
				}
			}
		})
	}
	group.Wait()
	// Handed back any sooner, a job might go to another slot of this worker.
	for len(unfinished) > 0 {
		_ = (<-unfinished).Nak() // at worst its lease ends
	}
	if w.conn.IsConnected() {
		_ = w.conn.FlushTimeout(2 * time.Second) // likewise
	}
	return ignore(context.Cause(ctx), errDone)
}

func (n Notice) admit(weights, numerics string) error {
	switch {
	case weights != n.Weights:
		return experiment.Invalidf("this worker is refused: its weights have the digest %.16s and the study's %.16s; "+
			"give --model a copy of the study's %s", weights, n.Weights, n.Model)
	case numerics != n.Numerics:
		return experiment.Invalidf("this worker is refused: its numerics are %q and the study's %q; "+
			"use the same kvlab and kind of device on both", numerics, n.Numerics)
	}
	return nil
}

// follow returns when the notice says that this worker has no more to do. The
// plain subscription is renewed with the connection, which a watch is only some seconds later.
func (w *Worker) follow(ctx context.Context, weights, numerics string) error {
	posted := make(chan *nats.Msg, 16)
	sub, err := w.conn.ChanSubscribe("$KV."+w.queue.bucket()+"."+noticeKey, posted)
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // the connection is about to close
	for {
		var n Notice
		select {
		case <-ctx.Done():
			return ctx.Err()
		case msg := <-posted:
			err = json.Unmarshal(msg.Data, &n)
		case <-time.After(2 * time.Second):
			n, err = readNotice(ctx, w.bucket)
		}
		if err != nil {
			continue
		}
		if n.Done {
			return errDone
		}
		if err := n.admit(weights, numerics); err != nil {
			return err
		}
	}
}

func (w *Worker) next(ctx context.Context) (jetstream.Msg, error) {
	// A request that a restarted server has forgotten costs only this long.
	wait, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return w.jobs.Next(jetstream.FetchContext(wait))
}

func (w *Worker) run(ctx context.Context, msg jetstream.Msg, handle Handler) error {
	defer w.keep(msg)()
	var r result
	if meta, err := msg.Metadata(); err == nil && meta.NumDelivered > maxDeliveries {
		r.Error = fmt.Sprintf("%d workers in turn died or fell silent on this job", maxDeliveries)
	} else if r.Value, err = handle(ctx, msg.Data()); err != nil {
		r.Error = err.Error()
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	key := resultPrefix + strings.TrimPrefix(msg.Subject(), w.queue.subject(""))
	if err := w.deliver(ctx, key, r); err != nil {
		return err
	}
	return msg.Ack()
}

// keep renews the lease on a job until the returned function is called.
func (w *Worker) keep(msg jetstream.Msg) func() {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for pause(ctx, w.jobs.CachedInfo().Config.AckWait/4) {
			_ = msg.InProgress() // at worst the job runs twice, and counts once
		}
	}()
	return stop
}

// deliver stores a result unless one is there already, and outlasts a restart of the server.
func (w *Worker) deliver(ctx context.Context, key string, r result) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := checkSize(w.conn, "result", len(data)); err != nil && r.Value != nil {
		return w.deliver(ctx, key, result{Error: err.Error()})
	}
	for {
		_, err := w.bucket.Create(ctx, key, data)
		if !transient(err) || !pause(ctx, 250*time.Millisecond) {
			return ignore(err, jetstream.ErrKeyExists)
		}
	}
}

// Close leaves the server.
func (w *Worker) Close() { w.conn.Close() }
