package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"kvlab/engine/experiment"
)

var errNotFound = errors.New("the hub has no such file")

// hashName is a git blob's SHA-1 or a large file's SHA-256.
var hashName = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// client makes the requests for one model.
type client struct {
	endpoint  *url.URL
	id, token string
	// patience is how long the hub may send nothing.
	patience time.Duration
	// waitLeft is how much longer rate limits may be waited out.
	waitLeft time.Duration
	progress func(experiment.Progress)
}

func newClient(id string, progress func(experiment.Progress)) (*client, error) {
	endpoint, err := url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, experiment.Invalidf("HF_ENDPOINT must be an address such as https://huggingface.co")
	}
	c := &client{endpoint: endpoint, id: id, token: os.Getenv("HF_TOKEN"), patience: 30 * time.Second, waitLeft: maxRateWait, progress: progress}
	if c.token == "" {
		path := cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(homeDir(), "token"))
		saved, _ := os.ReadFile(expandHome(path)) // from `hf auth login`
		c.token = string(saved)
	}
	c.token = strings.TrimSpace(c.token)
	if wait, err := time.ParseDuration(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT") + "s"); err == nil && wait > 0 {
		c.patience = wait
	}
	return c, nil
}

func (c *client) isHub(u *url.URL) bool {
	return u.Scheme == c.endpoint.Scheme && u.Host == c.endpoint.Host
}

// RoundTrip gives the token to the hub alone. Set on the request, it would follow
// redirects to other ports and to subdomains.
func (c *client) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.token != "" && c.isHub(req.URL) {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	return http.DefaultTransport.RoundTrip(req)
}

// redirect stops a HEAD request where the hub describes a large file that lies elsewhere.
func (c *client) redirect(next *http.Request, via []*http.Request) error {
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Etag") != "" && next.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse
	}
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	return nil
}

// request asks for a file, from a byte on.
func (c *client) request(ctx context.Context, method, revision, file string, from int64) (*http.Response, error) {
	address := *c.endpoint
	address.Path, address.RawPath = strings.TrimSuffix(address.Path, "/")+"/"+c.id+"/resolve/"+revision+"/"+filepath.ToSlash(file), ""
	req, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", "kvlab")
	req.Header.Set("Accept-Encoding", "identity") // sizes and ranges are then the file's own
	if from > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	resp, err := (&http.Client{Transport: c, CheckRedirect: c.redirect}).Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok { // its URL may be signed
		return nil, fmt.Errorf("%s cannot be reached: %w", c.endpoint.Host, cmp.Or(context.Cause(ctx), failure.Err))
	} else if err != nil {
		return nil, err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		_ = resp.Body.Close()
		return nil, c.refusal(resp)
	}
	return resp, nil
}

func (c *client) refusal(resp *http.Response) error {
	switch resp.StatusCode {
	case http.StatusNotFound:
		return errNotFound
	case http.StatusTooManyRequests:
		return &rateLimitError{host: c.endpoint.Host, wait: askedWait(resp.Header)}
	case http.StatusUnauthorized, http.StatusForbidden:
		return experiment.Invalidf("%s refuses it (HTTP %d); check the name, and for a gated or private model accept its licence and set HF_TOKEN",
			c.endpoint.Host, resp.StatusCode)
	}
	return fmt.Errorf("%s answers HTTP %d", c.endpoint.Host, resp.StatusCode)
}

func (c *client) silence() error { return fmt.Errorf("nothing arrived for %v", c.patience) }

// fileInfo is what the hub promises of a file.
type fileInfo struct {
	commit, hash string
	size         int64
}

func (c *client) stat(ctx context.Context, revision, file string) (info fileInfo, err error) {
	var resp *http.Response
	for failures := 1; ; failures++ {
		attempt, cancel := context.WithTimeoutCause(ctx, c.patience, c.silence())
		resp, err = c.request(attempt, http.MethodHead, revision, file, 0)
		cancel()
		if err == nil {
			break
		}
		if isFinal(err) {
			return info, err
		}
		if c.waitOut(ctx, err) {
			failures = 0
		} else if !pause(ctx, failures) {
			if _, limited := errors.AsType[*rateLimitError](err); limited {
				return info, err
			}
			return info, fmt.Errorf("%w; check the network and HF_ENDPOINT, or give the model's folder", err)
		}
	}
	defer resp.Body.Close()
	tag := cmp.Or(chainHeader(resp, "X-Linked-Etag"), resp.Header.Get("Etag"))
	info = fileInfo{commit: chainHeader(resp, "X-Repo-Commit"), hash: strings.Trim(strings.TrimPrefix(tag, "W/"), `"`)}
	info.size, err = strconv.ParseInt(cmp.Or(chainHeader(resp, "X-Linked-Size"), resp.Header.Get("Content-Length")), 10, 64)
	if err != nil || info.size < 0 || !hashName.MatchString(info.hash) {
		return info, fmt.Errorf("%s gives no size and checksum to verify it by; check that HF_ENDPOINT is a Hugging Face hub", c.endpoint.Host)
	}
	return info, nil
}

// chainHeader looks in a response and in the redirects that led to it.
func chainHeader(resp *http.Response, name string) string {
	for ; resp != nil; resp = resp.Request.Response {
		if value := resp.Header.Get(name); value != "" {
			return value
		}
	}
	return ""
}

// isFinal reports whether another attempt would meet the same refusal, by the hub or by the disk.
func isFinal(err error) bool {
	_, disk := errors.AsType[*os.PathError](err)
	return disk || errors.Is(err, errNotFound) || experiment.IsInvalid(err)
}

// retryPause is the wait after a first failure.
var retryPause = 500 * time.Millisecond

// pause waits after a number of failures in a row, and reports whether to try again.
func pause(ctx context.Context, failures int) bool {
	const attempts = 3
	return failures < attempts && sleep(ctx, time.Duration(failures)*retryPause)
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
