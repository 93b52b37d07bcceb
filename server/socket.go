package server

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/time/rate"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

const (
	// A client that takes no bytes for writeTime is dropped. It can follow its runs again.
	writeTime = time.Minute
	// Pings keep proxies from closing a quiet socket.
	pingTime = 25 * time.Second
	// farewellTime is how long a closing server lets clients read their last frames.
	farewellTime = 2 * time.Second
)

// socket is one websocket. It buffers nothing: each stream reads its recording as
// fast as the client takes frames, so a slow client only falls behind.
type socket struct {
	server *Server
	conn   *websocket.Conn
	standing

	writing sync.Mutex
	mu      sync.Mutex
	streams map[string]*stream
}

func (s *Server) serveSocket(w http.ResponseWriter, r *http.Request) error {
	if !websocket.IsWebSocketUpgrade(r) {
		return experiment.Invalidf("this route is a websocket; behind a proxy, pass on the headers Upgrade and Connection")
	}
	if err := s.connected.enter(s.limits.Sockets, "the server has its limit of %d sockets open; close some, or try again later"); err != nil {
		return err
	}
	defer s.connected.leave()
	upgrader := websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }} // the guard has
	if conn, err := upgrader.Upgrade(w, r, nil); err == nil {                             // else it has answered
		(&socket{server: s, conn: conn, streams: map[string]*stream{}}).serve()
	}
	return nil
}

func (c *socket) serve() {
	ctx, cancel := context.WithCancel(c.server.open)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()
	helpers.Go(func() { c.keepAlive(ctx) })
	for limiter := c.server.guard.newLimiter(); ; {
		data, whole, err := c.read()
		if err != nil {
			return
		}
		var request protocol.Request
		err = safely(func() (err error) {
			if !whole {
				return frameTooLarge(c.server.limits.FrameBytes)
			}
			if request, err = c.server.parseRequest(data); err != nil {
				return err
			}
			return c.dispatch(ctx, request, limiter, &helpers)
		})
		if err != nil {
			_ = c.send(protocol.Frame{Type: protocol.TypeError, ID: requestID(data), Problem: c.server.refusal(ctx, err)}) // the next read fails too
		}
	}
}

// read returns the start of a frame that is too large. The next read skips its rest.
func (c *socket) read() (data []byte, whole bool, err error) {
	_, r, err := c.conn.NextReader()
	if err != nil {
		return nil, false, err
	}
	limit := c.server.limits.FrameBytes
	data, err = io.ReadAll(io.LimitReader(r, limit+1))
	return data, int64(len(data)) <= limit, err
}

func (c *socket) keepAlive(ctx context.Context) {
	ticker := time.NewTicker(pingTime)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.control(websocket.PingMessage, nil)
		case <-ctx.Done():
			c.control(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseGoingAway, ""))
			_ = c.conn.Close() // this ends any read or write
			return
		}
	}
}

// control soon gives up while a stream is stuck in a write. The reader notices a dead socket.
func (c *socket) control(kind int, data []byte) {
	_ = c.conn.WriteControl(kind, data, time.Now().Add(time.Second))
}

// send writes a frame. A plan or a result may take megabytes, so the streams that are
// sending the same one share its JSON.
func (c *socket) send(f protocol.Frame) error {
	var key string
	var large any
	switch {
	case f.Plan != nil:
		key, large, f.Plan = "plan", f.Plan, nil
	case f.Result != nil:
		key, large, f.Result = "result", f.Result, nil
	}
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if large == nil {
		return c.write(data)
	}
	value, release, err := c.server.encoded.hold(large, func() ([]byte, error) { return json.Marshal(large) })
	defer release()
	if err != nil {
		return err
	}
	opening := fmt.Appendf(bytes.TrimSuffix(data, []byte("}")), ",%q:", key)
	return c.write(opening, value, []byte("}"))
}

// write sends pieces as one message, and closes the socket if it cannot.
func (c *socket) write(pieces ...[]byte) (err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	defer func() {
		if err != nil {
			_ = c.conn.Close()
		}
	}()
	_ = c.conn.SetWriteDeadline(time.Now().Add(writeTime)) // it only notes the time
	w, err := c.conn.NextWriter(websocket.TextMessage)
	if err != nil {
		return err
	}
	for _, piece := range pieces {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return w.Close()
}

// dispatch opens a stream for a request, or ends one. Ending is never too fast: its
// refusal would look like the stream's end, while the work went on.
func (c *socket) dispatch(ctx context.Context, r protocol.Request, limiter *rate.Limiter, helpers *sync.WaitGroup) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	st := c.streams[r.ID]
	switch {
	case r.Type == protocol.TypeCancel || r.Type == protocol.TypeLeave:
		if st != nil {
			st.cancel(map[string]error{protocol.TypeCancel: errCancelled, protocol.TypeLeave: errLeft}[r.Type])
		}
		return nil
	case st != nil:
		return experiment.Invalidf("the id %q is in use by an open stream, which goes on; choose another", r.ID)
	case len(c.streams) >= c.server.limits.Streams:
		return protocol.Problemf(protocol.CodeBusy, "this socket has its limit of %d streams open; wait for one to end", len(c.streams))
	}
	if err := c.server.guard.pace(limiter); err != nil {
		return err
	}
	if err := c.server.streaming.enter(math.MaxInt, "%d streams are open"); err != nil {
		return err
	}
	st = &stream{socket: c, id: r.ID}
	st.ctx, st.cancel = context.WithCancelCause(ctx)
	c.streams[r.ID] = st
	helpers.Go(func() {
		defer c.server.streaming.leave()
		defer st.cancel(nil)
		last := st.answer(r)
		// The id is free before the client can learn that it is.
		c.mu.Lock()
		delete(c.streams, r.ID)
		c.mu.Unlock()
		if err := st.send(last); err != nil && last.Problem == nil {
			_ = st.send(protocol.Frame{Type: protocol.TypeError, Problem: c.server.problem(ctx, err)})
		}
	})
	return nil
}
