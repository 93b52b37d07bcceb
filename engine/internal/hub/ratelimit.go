package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"kvlab/engine/experiment"
)

// maxRateWait bounds all of one download's waits together. The hub counts requests over five minutes.
const maxRateWait = 16 * time.Minute

// rateLimitError is the hub's answer to too many requests.
type rateLimitError struct {
	host string
	// wait is 0 if the hub did not say how long.
	wait time.Duration
}

func (e *rateLimitError) Error() string {
	when := "later"
	if e.wait > 0 {
		when = fmt.Sprintf("in %v", e.wait)
	}
	return fmt.Sprintf("%s limits the rate of requests (HTTP 429); try again %s, or set HF_TOKEN, which raises the limit", e.host, when)
}

// secondsToReset finds t in a header such as RateLimit: "resolvers";r=0;t=55.
var secondsToReset = regexp.MustCompile(`\b(?:t|reset)=(\d+)`)

// askedWait is the wait that a response asks for, in whole seconds, or 0 if it names none.
func askedWait(header http.Header) time.Duration {
	asked := header.Get("Retry-After")
	if date, err := http.ParseTime(asked); err == nil {
		return max(time.Until(date), 0).Truncate(time.Second) + time.Second
	}
	if reset := secondsToReset.FindStringSubmatch(header.Get("RateLimit")); asked == "" && reset != nil {
		asked = reset[1]
	}
	seconds, err := strconv.ParseUint(asked, 10, 31)
	if err != nil {
		return 0
	}
	return time.Duration(max(seconds, 1)) * time.Second
}

// waitOut waits, saying so, if err is a rate limit with a stated end that is near enough.
func (c *client) waitOut(ctx context.Context, err error) (waited bool) {
	limit, ok := errors.AsType[*rateLimitError](err)
	if !ok || limit.wait == 0 || limit.wait > c.waitLeft {
		return false
	}
	c.waitLeft -= limit.wait
	if c.progress != nil {
		c.progress(experiment.Progress{Phase: "paused", Detail: fmt.Sprintf("for %v, as %s limits the rate of requests", limit.wait, limit.host)})
	}
	return sleep(ctx, limit.wait)
}
