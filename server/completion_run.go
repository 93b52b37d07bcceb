package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/server/internal/openai"
	"kvlab/server/protocol"
)

const kindCompletion = "completion"

// serveCompletion answers one of OpenAI's two completion routes. It stores nothing.
func (s *Server) serveCompletion(chat bool) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return err
		}
		if err := s.allowText(body); err != nil {
			return err
		}
		request, err := openai.Parse(body, chat)
		if err != nil {
			return err
		}
		if err := s.admit(); err != nil {
			return err
		}
		defer s.working.leave()
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		defer context.AfterFunc(s.work, func() { cancel(errStopping) })()

		c, release, err := s.prepareCompletion(ctx, request)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		defer release()
		if request.Stream {
			s.streamCompletion(ctx, w, c)
			return nil
		}
		return s.answerCompletion(ctx, w, r, c)
	}
}

// answerCompletion sends all choices at once.
func (s *Server) answerCompletion(ctx context.Context, w http.ResponseWriter, r *http.Request, c *completion) error {
	out := newOutbox(c)
	if err := s.runCompletion(ctx, c, out); err != nil {
		return err
	}
	response := openai.NewResponse(c.Request)
	response.Choices, _ = out.take()
	response.Usage, response.Ran = c.usage(), &c.ran
	data, err := json.Marshal(response)
	if err == nil {
		extendDeadline(w)
		write(w, r, "application/json", append(data, '\n'))
	}
	return err
}

// extendDeadline gives the client its time to read, however long the reply took to compute.
func extendDeadline(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTime)) // a writer without deadlines has none to miss
}

// streamCompletion sends server-sent events. A slow client gets more tokens in each
// event, and never holds up the passes that it shares.
func (s *Server) streamCompletion(ctx context.Context, w http.ResponseWriter, c *completion) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would hold the events back
	send := func(event string) {
		extendDeadline(w)
		_, err := io.WriteString(w, event+"\n\n")
		if cmp.Or(err, http.NewResponseController(w).Flush()) != nil {
			cancel()
		}
	}
	chunk := openai.NewResponse(c.Request)
	chunk.Ran = &c.ran
	sendChunk := func(choices ...openai.Choice) {
		chunk.Choices = append(chunk.Choices[:0], choices...)
		data, _ := json.Marshal(chunk) // the engine lets no NaN out
		send(fmt.Sprintf("data: %s", data))
		chunk.Ran = nil
	}

	out, ended := newOutbox(c), make(chan error, 1)
	go func() { ended <- s.runCompletion(ctx, c, out) }()
	var err error
	for running := true; ; {
		choices, changed := out.take()
		for _, choice := range choices {
			sendChunk(choice)
		}
		if !running {
			break
		}
		select {
		case <-changed:
		case err = <-ended:
			running = false
		case <-time.After(pingTime):
			send(": waiting")
		}
	}
	if err != nil {
		p := s.refusal(ctx, err)
		send(fmt.Sprintf("data: %s", openai.ErrorBody(statuses[p.Code], p.Code, p.Message, err)))
		return
	}
	if c.StreamUsage {
		chunk.Usage, chunk.Ran = c.usage(), &c.ran
		sendChunk()
	}
	send("data: [DONE]")
}

// runCompletion runs all choices side by side, and then hands the request to the audit.
func (s *Server) runCompletion(ctx context.Context, c *completion, out *outbox) error {
	began := time.Now()
	all, running := errgroup.WithContext(ctx)
	for i := range c.choices {
		all.Go(func() error { return safely(func() error { return s.runChoice(running, c, i, out) }) })
	}
	err, outcome := all.Wait(), protocol.StateDone
	if err != nil {
		p := s.problem(ctx, err)
		err, outcome = p, p.Code
	}
	s.metrics.runs.WithLabelValues(kindCompletion, outcome).Inc()
	s.metrics.runSeconds.WithLabelValues(kindCompletion).Observe(time.Since(began).Seconds())
	if err == nil && c.audited {
		s.maybeAudit(c)
	}
	return err
}

func (s *Server) runChoice(ctx context.Context, c *completion, index int, out *outbox) (err error) {
	ch, tokenizer := c.choices[index], c.model.Tokenizer()
	token := func(lane experiment.LaneStep) openai.Token {
		return openai.Token{Text: lane.Text, Piece: tokenizer.Pieces([]int{lane.Token})[0], Logprob: &lane.Logprob, Top: lane.Top}
	}
	var echo []openai.Token
	if c.Echo {
		for _, piece := range ch.plan.Pieces {
			echo = append(echo, openai.Token{Piece: piece})
		}
		echo[0].Text = ch.promptText()
	}
	if ch.scoring != nil {
		ch.result, err = s.runLane(ctx, ch.scoring, func(step experiment.Step) {
			scored := &echo[step.Step+1]
			scored.Logprob, scored.Top = &step.Lanes[0].Logprob, step.Lanes[0].Top
		})
		if err != nil {
			return err
		}
	}
	out.add(index, "", echo...)
	if ch.reply == nil {
		out.add(index, experiment.StopLength)
		return nil
	}
	if ch.result, err = s.runLane(ctx, ch.reply, func(step experiment.Step) { out.add(index, "", token(step.Lanes[0])) }); err != nil {
		return err
	}
	out.add(index, ch.result.Lanes[0].Stop)
	return nil
}

// runLane runs a job of one lane in its turn. All such jobs wait in one line.
func (s *Server) runLane(ctx context.Context, job *engine.Job, step func(experiment.Step)) (*experiment.Result, error) {
	release, err := s.queue.acquire(ctx, &s.completions.runs, 1, func(experiment.Progress) {})
	if err != nil {
		return nil, err
	}
	defer release()
	return job.Run(ctx, engine.RunOptions{Step: step})
}

// outbox holds the tokens that have been computed and not yet sent.
type outbox struct {
	mu      sync.Mutex
	choices []unsent
	changed signal
}

type unsent struct {
	writer *openai.Writer
	tokens []openai.Token
	stop   string
}

func newOutbox(c *completion) *outbox {
	// A template that opens a thinking block does so within the prompt's last few tokens.
	const promptEndTokens = 12
	out := &outbox{}
	for i, ch := range c.choices {
		promptEnd := strings.Join(ch.plan.Pieces[max(0, len(ch.plan.Pieces)-promptEndTokens):], "")
		out.choices = append(out.choices, unsent{writer: openai.NewWriter(c.Request, i, promptEnd, ch.spec.Tools)})
	}
	return out
}

// add appends tokens to a choice. A stop ends it.
func (o *outbox) add(index int, stop string, tokens ...openai.Token) {
	o.mu.Lock()
	defer o.mu.Unlock()
	u := &o.choices[index]
	u.tokens, u.stop = append(u.tokens, tokens...), stop
	o.changed.raise()
}

// take empties the outbox, and returns a channel that the next add closes.
func (o *outbox) take() (choices []openai.Choice, changed <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range o.choices {
		if u := &o.choices[i]; len(u.tokens) > 0 || u.stop != "" {
			choices = append(choices, u.writer.Write(u.tokens, u.stop))
			u.tokens, u.stop = nil, ""
		}
	}
	return choices, o.changed.next()
}

func (c *completion) usage() *openai.Usage {
	var u openai.Usage
	for i, ch := range c.choices {
		firstOfPrompt := i%c.N == 0
		if firstOfPrompt {
			u.PromptTokens += len(ch.plan.Prompt)
		}
		if ch.result == nil {
			continue
		}
		lane := ch.result.Lanes[0]
		if firstOfPrompt {
			u.Prompt.CachedTokens += ch.result.Stats.PrefixTokens
		}
		if ch.reply != nil {
			u.CompletionTokens += len(lane.Tokens)
			u.Completion.ReasoningTokens += lane.ThinkingTokens
		}
		// The last token is never fed.
		full := fullBytes(c.model.Config(), ch.spec, ch.result.PromptTokens+len(lane.Tokens)-1)
		u.HeldBytes += lane.FinalBytes
		u.SavedBytes += full - lane.FinalBytes
		u.PeakBytes += lane.PeakBytes
	}
	u.TotalTokens = u.PromptTokens + u.CompletionTokens
	return &u
}

// fullBytes is the K and V pages of the full cache after so many positions.
func fullBytes(config backend.Config, spec experiment.Spec, positions int) (bytes int64) {
	kind := backend.F16
	if spec.Cache == "f32" {
		kind = backend.F32
	}
	for layer := range config.Layers {
		entries := positions
		if window := config.Block(layer).Window; window > 0 {
			entries = min(entries, window-1)
		}
		pages := (entries + backend.PageSize - 1) / backend.PageSize
		bytes += int64(config.KVHeads * pages * backend.PageSize * kind.EntryBytes(config.HeadSize))
	}
	return bytes
}
