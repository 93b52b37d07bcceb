package api

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"kvlab/server/protocol"
)

type socketState int

const (
	idle socketState = iota
	dialling
	connected
)

const (
	firstRetry, lastRetry = 250 * time.Millisecond, 4 * time.Second
	// maxTries bounds how often a request is sent that the server never accepts, since
	// the request itself may be what breaks the connection.
	maxTries = 3
)

// Stream is one request and its frames. If the connection breaks, it goes on from the
// next step, so its receiver sees each step once and in order.
type Stream struct {
	client    *Client
	request   protocol.Request
	receive   func(protocol.Frame)
	tries     int
	cancelled bool
}

// Open sends a request. The last frame that receive gets is TypeDone or TypeError.
func (c *Client) Open(request protocol.Request, receive func(protocol.Frame)) *Stream {
	c.serial++
	request.ID = strconv.Itoa(c.serial)
	s := &Stream{client: c, request: request, receive: receive}
	c.streams = append(c.streams, s)
	switch c.state {
	case connected:
		s.start()
	case idle:
		c.dial()
	}
	if c.Locked && c.OnLocked != nil {
		c.OnLocked()
	}
	return s
}

// Cancel stops the stream's work, at the latest when the connection is back.
func (s *Stream) Cancel() {
	s.cancelled = true
	if s.client.state == connected {
		s.client.write(protocol.Request{Type: protocol.TypeCancel, ID: s.request.ID})
	} else if s.request.Type != protocol.TypeFollow {
		s.fail(protocol.Problemf(protocol.CodeCancelled, "cancelled"))
	}
}

// Leave ends the stream with no further frame, and lets its work go on.
func (s *Stream) Leave() {
	if s.remove() && s.client.state == connected {
		s.client.write(protocol.Request{Type: protocol.TypeLeave, ID: s.request.ID})
	}
}

func (s *Stream) remove() (wasOpen bool) {
	c := s.client
	i := slices.Index(c.streams, s)
	if i >= 0 {
		c.streams = slices.Delete(c.streams, i, i+1)
	}
	c.Lost = c.Lost && len(c.streams) > 0
	return i >= 0
}

func (s *Stream) fail(problem *protocol.Problem) {
	if s.remove() {
		s.receive(protocol.Frame{Type: protocol.TypeError, Problem: problem})
	}
}

func (s *Stream) start() {
	s.tries++
	if s.tries > maxTries && s.request.Type != protocol.TypeFollow {
		s.fail(protocol.Problemf(CodeUnreachable, "the connection broke each time this was sent; if it is very large, shorten it"))
		return
	}
	s.client.write(s.request)
	if s.cancelled {
		s.Cancel()
	}
}

func (s *Stream) handle(f protocol.Frame) {
	switch f.Type {
	case protocol.TypeAccepted:
		if r := &s.request; r.Type == protocol.TypeRun || r.Type == protocol.TypeStudy {
			*r = protocol.Request{Type: protocol.TypeFollow, ID: r.ID, Experiment: f.Experiment, Detail: r.Detail}
		}
	case protocol.TypeStep:
		if f.Step == nil || f.Step.Step < s.request.From {
			return
		}
		s.request.From = f.Step.Step + 1
	case protocol.TypeDone, protocol.TypeError:
		s.remove()
	}
	s.receive(f)
}

func (c *Client) write(request protocol.Request) {
	data, _ := json.Marshal(request) // a spec that was decoded always encodes
	c.send(data)
}

func (c *Client) dial() {
	c.state = dialling
	_, path := protocol.Expand(protocol.RouteSocket)
	c.send = c.Dial(path, c.opened, c.received, c.closed)
}

func (c *Client) opened() {
	c.state, c.Lost = connected, false
	for _, s := range slices.Clone(c.streams) {
		s.start()
	}
}

func (c *Client) received(data []byte) {
	var f protocol.Frame
	if json.Unmarshal(data, &f) != nil {
		return
	}
	c.failures = 0
	if i := slices.IndexFunc(c.streams, func(s *Stream) bool { return s.request.ID == f.ID }); i >= 0 {
		c.streams[i].handle(f)
	}
}

func (c *Client) closed() {
	if len(c.streams) == 0 {
		c.state = idle
		return
	}
	c.state, c.Lost = dialling, true
	wait := min(firstRetry<<min(c.failures, 8), lastRetry)
	c.failures++
	// A browser does not say why a socket was refused, so the server is asked whether it wants its token.
	JSON(c, To(protocol.RouteInfo), func(info protocol.Info, problem *protocol.Problem) {
		if problem == nil && !info.Authorized {
			c.Lost = false
			c.lock(c.dial)
		} else {
			c.After(wait, c.dial)
		}
	})
}
