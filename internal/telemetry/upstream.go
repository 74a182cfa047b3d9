package telemetry

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/outcome"
)

var (
	statusClasses   = [...]string{"none", "1xx", "2xx", "3xx", "4xx", "5xx"}
	attemptOutcomes = [...]string{"succeeded", "failed", "unknown"}
)

// Upstream holds one upstream's metrics. A nil *Upstream records nothing.
type Upstream struct {
	name     string
	attempts *prometheus.CounterVec
	duration prometheus.Observer
	// Most pairs of status and outcome never occur, so their series are made on first use.
	series [len(statusClasses)][len(attemptOutcomes)]atomic.Pointer[prometheus.Counter]
}

// Upstream adds an upstream to the metrics. Each scrape calls up. Upstreams of one name share their
// counters, and the first one's health.
func (t *Telemetry) Upstream(name string, up func() bool) *Upstream {
	if t == nil {
		return nil
	}
	err := t.registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "onceward_upstream_up", Help: "1 while the gateway sends requests to this upstream.",
		ConstLabels: prometheus.Labels{"upstream": name},
	}, func() float64 {
		if up() {
			return 1
		}
		return 0
	}))
	if err != nil {
		t.logger.Warn("an upstream's health is missing from the metrics", "upstream", name, "error", err)
	}
	return &Upstream{
		name:     name,
		attempts: t.metrics.upstreamAttempts,
		duration: t.metrics.upstreamDuration.WithLabelValues(name),
	}
}

// Attempt counts one try at the upstream. A status of zero means that no reply came.
func (u *Upstream) Attempt(o outcome.Outcome, status int, d time.Duration) {
	if u == nil {
		return
	}
	class := min(max(status/100, 0), len(statusClasses)-1)
	ended := 2
	switch o {
	case outcome.Succeeded:
		ended = 0
	case outcome.Failed:
		ended = 1
	}
	slot := &u.series[class][ended]
	if slot.Load() == nil {
		slot.Store(new(u.attempts.WithLabelValues(u.name, statusClasses[class], attemptOutcomes[ended])))
	}
	(*slot.Load()).Inc()
	u.duration.Observe(d.Seconds())
}
