// Package proxy sends the gateway's requests upstream, and sends one again only where that is known to
// be safe.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/ageheader"
	"github.com/onceward/onceward/internal/config"
	"github.com/onceward/onceward/internal/handoff"
	"github.com/onceward/onceward/internal/httproute"
	"github.com/onceward/onceward/internal/keyed"
	"github.com/onceward/onceward/internal/telemetry"
	"github.com/onceward/onceward/internal/verdict"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
	"github.com/onceward/onceward/retry"
)

// maxDeliveries is the most upstreams that one request can reach.
const maxDeliveries = 3

// A Proxy sends a request to its route's upstreams in turn, for as long as that is safe.
type Proxy struct {
	lifetime     context.Context
	cfg          *config.Config
	telemetry    *telemetry.Telemetry
	scopeHeaders []string

	pools         []*pool
	main          *destination            // nil if only routes have upstreams
	destinations  map[string]*destination // by pattern
	withUpstreams *httproute.Layout       // the routes that have them
}

// A Client is the ResponseWriter of a request that runs under no key.
type Client interface {
	// Duplex lets the body go on arriving, at its own pace, while the reply leaves.
	Duplex()
	// Detach marks a WebSocket or a subscription, which has no end for closing to wait for.
	Detach()
	http.Hijacker
}

// Options are what a Proxy needs besides its settings.
type Options struct {
	TLS       func(config.ClientTLS) (*tls.Config, error)
	Logger    *slog.Logger
	Telemetry *telemetry.Telemetry
	// Before is the Proxy that this one is to replace, or nil.
	Before *Proxy
}

// New sends nothing yet. The end of lifetime ends WebSockets.
func New(lifetime context.Context, cfg *config.Config, opts Options) (*Proxy, error) {
	p := &Proxy{lifetime: lifetime, cfg: cfg, telemetry: opts.Telemetry, scopeHeaders: cfg.ScopeHeaders()}
	var before []*pool
	if opts.Before != nil {
		before = opts.Before.pools
	}
	for _, settings := range cfg.Pools() {
		if i := slices.IndexFunc(before, func(old *pool) bool { return old.suits(settings) }); i >= 0 {
			p.pools = append(p.pools, before[i])
			continue
		}
		secure, err := opts.TLS(settings.Proxy.TLS)
		if err != nil {
			p.Retire(opts.Before)
			return nil, err
		}
		p.pools = append(p.pools, newPool(settings, secure, opts.Logger, opts.Telemetry))
	}
	if err := p.mapDestinations(); err != nil {
		p.Retire(opts.Before)
		return nil, err
	}
	return p, nil
}

// Retire ends the health checks and metrics that p does not share with kept, which may be nil.
// Requests under way go on.
func (p *Proxy) Retire(kept *Proxy) {
	for _, pool := range p.pools {
		if kept == nil || !slices.Contains(kept.pools, pool) {
			pool.retire()
		}
	}
}

// Close retires p, and closes the idle connections.
func (p *Proxy) Close() {
	p.Retire(nil)
	for _, u := range p.upstreams() {
		u.closeIdle()
	}
}

func (p *Proxy) upstreams() (all []*upstream) {
	for _, pool := range p.pools {
		all = append(all, pool.upstreams...)
	}
	return all
}

// Admit keeps a new key from being claimed while none of its upstreams would take it.
func (p *Proxy) Admit(r *http.Request) error {
	to := p.destinationOf(r)
	if to == nil {
		return errNoDestination
	}
	return to.admit()
}

// request is one request on its way upstream.
type request struct {
	to         *destination
	timeout    time.Duration
	idempotent bool
	replies    *verdict.Reader
	in         *http.Request
	header     http.Header
	body       requestBody
	interim    interim
	keyed      bool
	observed   *observed // nil on a route that is enforced
	safe       bool      // the method only reads
	upgrade    string    // the protocol asked for

	deliveries int       // attempts that may have reached an upstream
	doubt      bool      // one of them may have had an effect
	since      time.Time // when the first such attempt began, less any age that it had
}

// Forward is a [handoff.Func].
func (p *Proxy) Forward(w http.ResponseWriter, in handoff.Request) error {
	r := in.Request
	c := request{timeout: p.cfg.Timeout.Std(), replies: in.Replies, in: r, keyed: in.Held != nil}
	if c.to = p.destinationOf(r); c.to == nil {
		return errNoDestination
	}
	scope, observes := p.cfg.Scope, bool(p.cfg.Observe)
	if in.Route >= 0 {
		route := &p.cfg.Routes[in.Route]
		c.timeout, c.idempotent = route.Timeout.Or(p.cfg.Timeout).Std(), bool(route.Idempotent)
		observes = p.cfg.Observes(*route)
		if route.Scope != (config.Scope{}) || len(route.Credentials) > 0 {
			scope = route.Scope
		}
	}
	if observes {
		c.observed = &observed{client: w}
	}
	if c.to.Vendor {
		c.header = p.vendorHeader(r, c.to, scope)
	} else {
		c.header = upstreamHeader(r, p.cfg.Trusts(r.RemoteAddr))
	}
	c.safe = outcomehttp.SafeMethod(r.Method) && !c.keyed
	if observes && r.ContentLength != 0 && r.Header["Expect"] != nil {
		c.body.streamed = true // so that it is the upstream that asks for it
	} else if err := c.body.open(r, in.Held); err != nil {
		unread := keyed.BodyUnreadable
		if errors.Is(err, os.ErrDeadlineExceeded) {
			unread.Status = http.StatusRequestTimeout
		}
		return outcome.NotApplied(unread)
	}
	if c.observed != nil && r.ContentLength == 0 && c.header["Content-Length"] != nil && (r.Method == http.MethodDelete || outcomehttp.SafeMethod(r.Method)) {
		c.header["content-length"] = []string{"0"} // for these methods net/http drops the canonical spelling
	}
	if c.body.atHand() && !observes {
		delete(c.header, "Expect")
	}
	if name := string(c.to.Proxy.DownstreamKeyHeader); name != "" && !observes {
		if c.keyed {
			c.header[name] = []string{idem.DownstreamKey(r.Context())}
		} else {
			delete(c.header, name)
		}
	}
	if c.keyed && r.ContentLength == 0 && keyHeaders(c.header) != "" {
		c.body.empty = c.to.emptyBody
	}
	if c.safe {
		if c.upgrade = upgradeOf(r); c.upgrade != "" {
			c.header.Set("Connection", "Upgrade")
			c.header.Set("Upgrade", c.upgrade)
		}
	}

	c.interim.client, c.interim.waits = w, c.body.streamed && r.ProtoAtLeast(1, 1) && expectsContinue(r)
	a := c.to.send(&c)
	if a != nil && a.reply != nil && a.reply.StatusCode/100 == 2 {
		c.interim.askForBody() // an upstream that reports success early may go on to read it
	}
	c.interim.end()
	if a == nil {
		p.telemetry.Shed("breaker")
		return cmp.Or(c.to.admit(), outcome.NotApplied(noUpstream(time.Second)))
	}
	defer a.close()
	return p.answer(w, &c, a)
}

// send returns the last attempt made, or nil if no upstream would take one.
// c.doubt then speaks for the attempts before it.
func (p *pool) send(c *request) (last *attempt) {
	p.budget.Deposit()
	n := uint32(len(p.upstreams))
	first := p.turn.Add(1) - 1
	for i := range n {
		u := p.upstreams[(first+i)%n]
		if u.restsFor() > 0 && (c.observed == nil || u.unhealthy.Load()) {
			if last == nil {
				p.turn.Add(1) // or the next one gets this one's share as well
			}
			continue
		}
		// An attempt that reached nobody added no load, so it is not charged.
		if last != nil && last.delivered() && (p.Proxy.RetryBudget == 0 || !p.budget.Withdraw()) {
			break
		}
		permit, ok := u.allow()
		if !ok && c.observed == nil {
			continue
		}
		if last != nil {
			c.doubt = last.leavesDoubt(c.doubt)
			last.close()
			c.noteDoubt(last)
		}
		last = u.try(c, permit)
		if last.delivered() {
			c.deliveries++
		}
		if !c.mayFollow(last) {
			break
		}
	}
	return last
}

// noteDoubt tells the next upstream for how long the request has been in doubt, since it may have a
// store that forgets. last is the attempt just made.
func (c *request) noteDoubt(last *attempt) {
	if !c.doubt || !c.keyed || c.to.Vendor {
		return
	}
	if c.since.IsZero() {
		aged, _ := ageheader.FromHeader(context.Background(), c.header) // the middleware wrote it
		age, _ := retry.Age(aged)
		c.since = last.start.Add(-age)
	}
	c.header = maps.Clone(c.header) // the last attempt's transport may still be reading it
	c.header.Set(outcomehttp.AgeHeader, ageheader.Format(time.Since(c.since)))
}

// mayFollow reports whether another upstream may get the request after a.
func (c *request) mayFollow(a *attempt) bool {
	if a.reply != nil && a.reply.StatusCode < http.StatusInternalServerError {
		return false // an answer, which a replica would only repeat
	}
	if c.observed != nil && a.delivered() {
		return false
	}
	if c.in.Context().Err() != nil || c.deliveries == maxDeliveries || !c.body.repeatable(a.delivered()) {
		return false
	}
	switch a.proves().Status {
	case verdict.NotApplied:
		return true
	case verdict.Unknown:
		return (c.safe || c.idempotent) && (a.reply == nil || unavailable(a.reply.StatusCode))
	default:
		return false
	}
}

// answer tells the client what the attempts prove together.
func (p *Proxy) answer(w http.ResponseWriter, c *request, a *attempt) error {
	if a.reply == nil || c.doubt && !c.safe && !a.endsDoubt() {
		err := a.err
		if c.doubt {
			err = outcome.Uncertain(errors.New("an earlier upstream may have applied the request"))
		}
		c.countAttempts(w.Header())
		return err
	}
	if a.reply.StatusCode >= http.StatusInternalServerError {
		c.countAttempts(a.reply.Header)
	}
	if a.reply.StatusCode == http.StatusSwitchingProtocols {
		return p.tunnel(w, c, a)
	}
	return relay(w, c, a)
}

// endsDoubt reports whether a's reply is true of the earlier attempts too: a
// success, a word on the whole key, or a 5xx that claims nothing.
func (a *attempt) endsDoubt() bool {
	return !a.leavesDoubt(true) || a.proves().Status == verdict.Unknown && a.reply.StatusCode >= http.StatusInternalServerError
}

// countAttempts keeps a client's retries from multiplying the gateway's.
func (c *request) countAttempts(h http.Header) {
	if c.deliveries > 1 {
		theirs, _ := strconv.Atoi(h.Get(outcomehttp.AttemptsHeader))
		h.Set(outcomehttp.AttemptsHeader, strconv.Itoa(max(theirs, c.deliveries)))
	}
}
