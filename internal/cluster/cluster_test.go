package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"kvlab/engine/experiment"
)

const token = "a token for these tests only"

var notice = Notice{Study: "s", Model: "m", Weights: "w", Numerics: "n"}

func serve(t *testing.T, addr, dir string) (*Server, Access) {
	t.Helper()
	s, err := Serve(addr, dir, token)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, Access{URL: s.URL(), Token: token, Patience: 30 * time.Second}
}

func coordinate(t *testing.T, a Access) *Coordinator {
	t.Helper()
	c, err := Coordinate(t.Context(), a, notice, 400*time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func work(t *testing.T, a Access, handle Handler) (*Worker, <-chan error) {
	t.Helper()
	w, err := Join(t.Context(), a)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	ended := make(chan error, 1)
	go func() { ended <- w.Work(t.Context(), "w", "n", 2, handle) }()
	return w, ended
}

func shout(_ context.Context, job []byte) ([]byte, error) {
	return []byte(strings.ToUpper(string(job))), nil
}

func do(t *testing.T, c *Coordinator, job string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if got, err := c.Do(ctx, job, []byte(job)); err != nil || string(got) != strings.ToUpper(job) {
		t.Errorf("job %s gave %q, %v", job, got, err)
	}
}

func TestEachJobGetsItsOwnResultAndWorkersGoHome(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	c := coordinate(t, a)
	_, first := work(t, a, shout)
	_, second := work(t, a, shout)
	var group sync.WaitGroup
	for i := range 40 {
		group.Go(func() { do(t, c, fmt.Sprint("job", i)) })
	}
	group.Wait()
	if err := errors.Join(c.Finish(t.Context()), <-first, <-second); err != nil {
		t.Error(err)
	}
}

func TestAJobLongerThanItsLeaseRunsOnce(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	c, err := Coordinate(t.Context(), a, notice, 2*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	var runs atomic.Int32
	work(t, a, func(ctx context.Context, job []byte) ([]byte, error) {
		runs.Add(1)
		pause(ctx, 3*time.Second)
		return shout(ctx, job)
	})
	do(t, c, "slow")
	if runs.Load() != 1 {
		t.Errorf("the job ran %d times", runs.Load())
	}
}

func TestTheJobOfALostWorkerGoesToAnother(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	c := coordinate(t, a)
	taken := make(chan bool, 2)
	lost, _ := work(t, a, func(ctx context.Context, _ []byte) ([]byte, error) {
		taken <- true
		<-ctx.Done()
		return []byte("never"), nil
	})
	var group sync.WaitGroup
	group.Go(func() { do(t, c, "orphan") })
	<-taken
	lost.Close()
	work(t, a, shout)
	group.Wait()
}

func TestAStoppedWorkerHandsItsJobBackBeforeItsLeaseEnds(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	c, err := Coordinate(t.Context(), a, notice, time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	w, err := Join(t.Context(), a)
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { do(t, c, "dropped") })
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	// It has more idle slots than a job has deliveries.
	err = w.Work(ctx, "w", "n", 2*maxDeliveries, func(context.Context, []byte) ([]byte, error) {
		stop()
		return nil, ctx.Err()
	})
	w.Close()
	if !errors.Is(err, context.Canceled) {
		t.Errorf("the worker ended with %v", err)
	}
	work(t, a, shout)
}

func TestAFailedJobRunsAgainWhenAskedForAgain(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	c := coordinate(t, a)
	var failed atomic.Bool
	work(t, a, func(ctx context.Context, job []byte) ([]byte, error) {
		if !failed.Swap(true) {
			return nil, errors.New("the card fell over")
		}
		return shout(ctx, job)
	})
	if _, err := c.Do(t.Context(), "flaky", []byte("flaky")); err == nil || err.Error() != "the card fell over" {
		t.Errorf("got %v", err)
	}
	do(t, c, "flaky")
}

func TestAResultOutlivesTheServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, a := serve(t, "127.0.0.1:0", dir)
	c := coordinate(t, a)
	if _, err := c.collectOrQueue(t.Context(), "kept", []byte("kept")); err != nil {
		t.Fatal(err)
	}
	w, err := Join(t.Context(), a)
	if err != nil {
		t.Fatal(err)
	}
	msg, err := w.next(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := w.run(t.Context(), msg, shout); err != nil {
		t.Fatal(err)
	}
	w.Close()
	c.Close()
	s.Close()
	_, a = serve(t, "127.0.0.1:0", dir)
	do(t, coordinate(t, a), "kept") // with no worker to compute it again
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	coordinate(t, a)
	join := func(a Access, weights, numerics string) error {
		w, err := Join(t.Context(), a)
		if err != nil {
			return err
		}
		defer w.Close()
		return w.Work(t.Context(), weights, numerics, 1, shout)
	}
	_, short := Serve("127.0.0.1:0", t.TempDir(), "short")
	_, address := Serve("4222", t.TempDir(), token)
	for want, err := range map[string]error{
		"needs a token":     join(Access{URL: a.URL}, "w", "n"),
		"token is wrong":    join(Access{URL: a.URL, Token: token + "!"}, "w", "n"),
		"its weights":       join(a, "other", "n"),
		"its numerics":      join(a, "w", "other"),
		"queue name":        join(Access{URL: a.URL, Token: token, Queue: "a.*"}, "w", "n"),
		"holds a secret":    join(Access{URL: strings.Replace(a.URL, "//", "//secret@", 1), Token: token}, "w", "n"),
		"give 16 or more":   short,
		"write the address": address,
	} {
		if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("want a refusal with %q, got %v", want, err)
		}
	}
}

func TestAQueueHasOneCoordinatorAtATime(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	first := coordinate(t, a)
	if _, err := Coordinate(t.Context(), a, Notice{Study: "other"}, 0); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "--queue") {
		t.Errorf("a second study on the queue gave %v", err)
	}
	beside := a
	beside.Queue = "beside"
	coordinate(t, beside)
	work(t, a, shout)
	do(t, first, "undisturbed")
	first.Close()
	do(t, coordinate(t, a), "later")
}

func TestAnAddressInUseIsNamed(t *testing.T) {
	t.Parallel()
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	if _, err := Serve(taken.Addr().String(), t.TempDir(), token); err == nil || !strings.Contains(err.Error(), "--listen") {
		t.Errorf("got %v", err)
	}
}

func TestAnExistingServer(t *testing.T) {
	t.Parallel()
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, Authorization: token, JetStream: true, StoreDir: t.TempDir(),
		MaxPayload: 4096, NoSigs: true, NoLog: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(s.Shutdown)
	a := Access{URL: s.ClientURL(), Token: token, Queue: "mine", Patience: 30 * time.Second}
	c := coordinate(t, a)
	work(t, a, shout)
	do(t, c, "plain")
	if _, err := c.Do(t.Context(), "large", make([]byte, 5000)); err == nil || !strings.Contains(err.Error(), "max_payload") {
		t.Errorf("a job over the server's limit gave %v", err)
	}
	if _, err := Join(t.Context(), Access{URL: a.URL, Token: "wrong"}); !experiment.IsInvalid(err) {
		t.Errorf("a wrong token gave %v", err)
	}
}

func TestTheLargestJobIsStoredAndALargerOneRefused(t *testing.T) {
	t.Parallel()
	_, a := serve(t, "127.0.0.1:0", t.TempDir())
	c, err := Coordinate(t.Context(), a, notice, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	work(t, a, func(_ context.Context, job []byte) ([]byte, error) { return fmt.Append(nil, len(job)), nil })
	const largest = maxMessage - 256
	if got, err := c.Do(t.Context(), strings.Repeat("k", 64), make([]byte, largest)); err != nil || string(got) != fmt.Sprint(largest) {
		t.Errorf("the largest job gave %s, %v", got, err)
	}
	if _, err := c.Do(t.Context(), "larger", make([]byte, 33<<20)); err == nil || !strings.Contains(err.Error(), "at most 32 MiB") {
		t.Errorf("a job of 33 MiB gave %v", err)
	}
}
