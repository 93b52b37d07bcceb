// Package api is the front end's client of the server: REST calls, streams that outlive
// a lost connection, and the reading of recordings from a server or from a bundle.
//
// Everything runs on the browser's one thread. A call returns at once, and its callback comes later.
package api

import (
	"encoding/json"
	"net/url"
	"time"

	"kvlab/server/protocol"
)

// Transport is the browser's network and clock.
type Transport interface {
	// Fetch requests a path below the server's root. The status is 0 if no answer came.
	Fetch(method, path string, body []byte, done func(status int, body []byte))
	// Dial opens a websocket, and returns the function that sends on it once it is open.
	Dial(path string, opened func(), received func([]byte), closed func()) (send func([]byte))
	After(d time.Duration, do func())
}

// CodeUnreachable is the code of a Problem for which the server gave no answer.
const CodeUnreachable = "unreachable"

// statusUnauthorized is net/http's, which is too large a package for the page.
const statusUnauthorized = 401

// Client talks to one server.
type Client struct {
	Transport
	// Lost is set while streams wait for the connection to come back.
	Lost bool
	// Locked is set from when the server wants its token until Unlock. Calls and streams
	// wait meanwhile. OnLocked, if set, is called at the start, and for each stream that opens.
	Locked   bool
	OnLocked func()

	held     []func()
	send     func([]byte)
	state    socketState
	failures int
	streams  []*Stream
	serial   int
}

// Call is a route with the values for its blanks, and a body: bytes, or a value to send as JSON.
type Call struct {
	Route string
	Args  []string
	Body  any
	Query url.Values
}

// To returns a Call without a body.
func To(route string, args ...string) Call { return Call{Route: route, Args: args} }

// With returns the Call with a body.
func (c Call) With(body any) Call {
	c.Body = body
	return c
}

// Where returns the Call with a query of one key.
func (c Call) Where(key, value string) Call {
	c.Query = url.Values{key: {value}}
	return c
}

// lock keeps what the server has refused for want of its token.
func (c *Client) lock(retry func()) {
	if !c.Locked && c.OnLocked != nil {
		c.OnLocked()
	}
	c.Locked, c.held = true, append(c.held, retry)
}

// Unlock sends again what was refused, once there is a session.
func (c *Client) Unlock() {
	held := c.held
	c.Locked, c.held = false, nil
	for _, retry := range held {
		retry()
	}
}

// Bytes makes a call, and passes on its answer or the reason why there is none.
func (c *Client) Bytes(call Call, done func([]byte, *protocol.Problem)) {
	body, raw := call.Body.([]byte)
	if call.Body != nil && !raw {
		body, _ = json.Marshal(call.Body) // the protocol's types always encode
	}
	method, path := protocol.Expand(call.Route, call.Args...)
	if call.Query != nil {
		path += "?" + call.Query.Encode()
	}
	c.Fetch(method, path, body, func(status int, answer []byte) {
		var problem protocol.Problem
		switch {
		case status/100 == 2:
			done(answer, nil)
		case status == statusUnauthorized && call.Route != protocol.RouteSession:
			c.lock(func() { c.Bytes(call, done) })
		case json.Unmarshal(answer, &problem) == nil && problem.Code != "":
			done(nil, &problem)
		case status == 0:
			done(nil, protocol.Problemf(CodeUnreachable, "the server does not answer; check that kvlab serve is running"))
		default:
			done(nil, protocol.Problemf(CodeUnreachable, "something between here and kvlab answered with HTTP status %d", status))
		}
	})
}

// JSON is Client.Bytes for an answer in JSON.
func JSON[T any](c *Client, call Call, done func(T, *protocol.Problem)) {
	c.Bytes(call, func(data []byte, problem *protocol.Problem) {
		var value T
		if problem == nil {
			problem = Damaged(json.Unmarshal(data, &value))
		}
		done(value, problem)
	})
}

// Damaged turns an error in decoding into a Problem, and nil into nil.
func Damaged(err error) *protocol.Problem {
	if err == nil {
		return nil
	}
	return protocol.Problemf(protocol.CodeFailed, "the server's answer cannot be read (%v); reload the page", err)
}
