package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"time"

	"github.com/onceward/onceward/internal/doubt"
	"github.com/onceward/onceward/internal/verdict"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/retry"
)

// attempt is one request to one upstream. It ends with a reply or an error.
type attempt struct {
	request  *request
	upstream *upstream
	url      url.URL
	start    time.Time
	trace    httptrace.ClientTrace
	watch    watchdog
	upload   *upload
	reply    *http.Response
	err      error // marked NotApplied only if nothing was sent

	verdict        verdict.Verdict
	needsBody      bool          // the verdict is Unknown until the rest of the reply is read
	took           time.Duration // until the reply's header
	measureAtClose bool
}

func (u *upstream) try(c *request, permit retry.Permit) *attempt {
	in := c.in
	a := &attempt{request: c, upstream: u, url: u.target(without(c.to.strip, in.URL)), start: time.Now()}
	ctx := &a.watch
	a.watch.start(in.Context(), c.timeout, c.observed)
	defer a.watch.rest()
	out := http.Request{Method: in.Method, URL: &a.url, Header: c.header, Body: c.body.reader(in, a), ContentLength: in.ContentLength, Trailer: in.Trailer}
	if !u.ownHost {
		out.Host = in.Host
	}
	if len(in.Trailer) > 0 && in.ContentLength < 0 {
		out.TransferEncoding = chunked // or net/http drops an empty body, and its trailers
	}
	a.trace.Got1xxResponse = a.informed
	if up := a.upload; up != nil {
		a.trace.WroteRequest = func(info httptrace.WroteRequestInfo) { up.finish(info.Err) }
	}

	a.reply, a.err = u.sender.RoundTrip(out.WithContext(httptrace.WithClientTrace(ctx, &a.trace)))
	a.readHeader()
	if u.metrics != nil {
		if a.took, a.measureAtClose = time.Since(a.start), a.needsBody; a.measureAtClose {
			a.follow()
		} else {
			a.measure()
		}
	}
	switch {
	case a.reply != nil && !unavailable(a.reply.StatusCode):
		permit.Done(nil)
	case a.reply != nil:
		u.failed(permit, errUnavailable)
	case in.Context().Err() != nil || a.upload != nil && a.upload.failed.Load():
		permit.Done(context.Canceled) // not the upstream's doing
	default:
		cause := a.err
		if errors.Is(context.Cause(ctx), errSilent) {
			cause = errSilent
		}
		u.failed(permit, cause)
		u.logFailure(cause, a.verdict.Status)
	}
	return a
}

// informed counts a 1xx reply, such as 102 Processing, as a sign of life.
func (a *attempt) informed(status int, header textproto.MIMEHeader) error {
	c := a.request
	relayed := c.observed != nil && c.in.ProtoAtLeast(1, 1)
	switch {
	case !relayed && time.Since(a.start) > max(longestKeyedReply, a.watch.limit):
		return errors.New("the upstream sent only 1xx replies for over an hour")
	case status == http.StatusContinue:
		c.interim.askForBody()
	case relayed:
		c.interim.pass(status, http.Header(header))
	}
	a.watch.hear()
	return nil
}

var errUnavailable = errors.New("the upstream answered that it is unavailable")

// unavailable reports whether a status is about the server. A 500 is about one request.
func unavailable(status int) bool {
	return status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout
}

// without returns from, less the given first segments of its path. A path spelt in another way stays whole.
func without(prefix string, from *url.URL) *url.URL {
	if prefix == "" {
		return from
	}
	path, found := strings.CutPrefix(from.Path, prefix)
	raw, foundRaw := strings.CutPrefix(from.RawPath, prefix)
	if !found || from.RawPath != "" && !foundRaw || cmp.Or(raw, path, "/")[0] != '/' {
		return from
	}
	to := *from
	to.Path, to.RawPath = cmp.Or(path, "/"), raw
	return &to
}

// target is the upstream's URL for a client's, with the path and query as the client spelt them.
func (u *upstream) target(from *url.URL) url.URL {
	to := url.URL{
		Scheme: u.scheme, Host: u.host, Path: u.prefix + from.Path,
		RawQuery: from.RawQuery, ForceQuery: from.ForceQuery,
	}
	if from.RawPath == "" && u.prefix == "" {
		return to
	}
	raw := from.RawPath
	if raw == "" {
		raw = from.EscapedPath()
	}
	to.RawPath = u.rawPrefix + raw
	// net/url escapes a RawPath afresh if it holds a character such as | or {. Opaque
	// goes out as it is, unless it starts with //, which would be taken for a host.
	if !strings.HasPrefix(to.RawPath, "//") {
		to.Opaque = to.RawPath
	}
	return to
}

// delivered reports whether the request may have reached the upstream.
func (a *attempt) delivered() bool { return !outcome.IsNotApplied(a.err) }

// readHeader notes what the reply's header proves, read as the middleware reads it.
func (a *attempt) readHeader() {
	switch c := a.request; {
	case !a.delivered():
		a.verdict.Status = verdict.NotApplied
	case a.reply == nil:
		a.verdict.Status = verdict.Unknown
	default:
		var rest *verdict.Rest
		a.verdict, rest = c.replies.Begin(a.reply.StatusCode, a.reply.Header, c.keyed)
		a.needsBody = rest != nil
	}
}

// follow keeps what the verdict needs of the reply's body, as that is read.
func (a *attempt) follow() {
	if a.needsBody && verdict.Watched(a.reply) == nil {
		a.request.replies.Watch(a.reply, a.request.keyed)
	}
}

// proves returns what this attempt alone proves. If that takes the reply's body or trailers, it reads
// them ahead of the relay, for no longer than the timeout.
func (a *attempt) proves() verdict.Verdict {
	if a.needsBody {
		a.follow()
		a.watch.wait(a.request.timeout)
		defer a.watch.wait(0)
		a.verdict, a.needsBody = verdict.Of(a.reply, a.request.keyed), false
	}
	return a.verdict
}

var errAttempt = errors.New("the attempt did not succeed")

// leavesDoubt reports whether a request is in doubt after this attempt, given whether it was before.
func (a *attempt) leavesDoubt(before bool) bool {
	return doubt.After(before, a.proves().Mark(errAttempt, a.request.keyed))
}

func (a *attempt) measure() {
	code, o := 0, outcome.Failed
	if a.reply != nil {
		code = a.reply.StatusCode
	}
	switch a.proves().Status {
	case verdict.Succeeded:
		o = outcome.Succeeded
	case verdict.Unknown, verdict.Running:
		o = outcome.Unknown
	}
	a.upstream.metrics.Attempt(o, code, a.took)
}

func (a *attempt) close() {
	a.watch.close() // first, or HTTP/2's Close waits for a client that is still sending
	if a.reply != nil {
		_ = a.reply.Body.Close() // nothing more is wanted from it
	}
	if a.measureAtClose {
		a.measure()
	}
}
