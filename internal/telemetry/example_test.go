package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/memstore"
)

// A program that uses the library feeds its own metrics, spans and logs from the Guard's hooks.
func Example_library() {
	ctx, store, registry := context.Background(), memstore.New(), prometheus.NewRegistry()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.LevelKey || a.Key == "id" {
				return a
			}
			return slog.Attr{}
		},
	}))

	events := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "idem_events_total"}, []string{"op", "kind", "state"})
	registry.MustRegister(events)
	guard := idem.New(store, idem.Options{
		Logger: logger,
		Observe: func(ctx context.Context, e idem.Event) {
			events.WithLabelValues(e.Name, string(e.Kind), string(e.State)).Inc()
			trace.SpanFromContext(ctx).AddEvent("idem."+string(e.Kind),
				trace.WithAttributes(attribute.String("state", string(e.State))))
		},
	})

	charge := idem.Op[int, string]{Guard: guard, Name: "charge", Run: func(context.Context, int) (string, error) {
		return "", errors.New("timeout")
	}}
	for range 2 {
		_, _ = charge.Do(ctx, idem.NewKey("order-17"), 500)
	}
	families, _ := registry.Gather()
	for _, m := range families[0].GetMetric() {
		fmt.Println(m.GetLabel()[0].GetValue(), m.GetLabel()[2].GetValue(), m.GetCounter().GetValue())
	}
	n, oldest, err := countUnknown(ctx, guard)
	fmt.Println(n, oldest < time.Hour, err)
	// Output:
	// level=WARN id=charge/order-17
	// ran unknown 1
	// refused unknown 1
	// 1 true <nil>
}

func countUnknown(ctx context.Context, guard *idem.Guard) (n int, oldest time.Duration, err error) {
	for record, err := range guard.List(ctx, idem.Filter{State: idem.Unknown}) {
		if err != nil && !errors.Is(err, idem.ErrUnreadable) {
			return 0, 0, err
		}
		n, oldest = n+1, max(oldest, record.Now.Sub(record.UnknownSince))
	}
	return n, oldest, nil
}
