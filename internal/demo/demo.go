// Package demo shows what plain retries and Onceward each do to a payment service when things go
// wrong. The service is a child process behind a lossy proxy, and every figure that the demo prints
// is read from that service's ledger or from what its client was told.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
)

// Options say where the demo's output goes, and how it starts a worker.
type Options struct {
	Out   io.Writer
	Color bool
	// Worker returns the command line of a process that calls [Work] with these arguments.
	Worker func(dir string, protected bool) []string
}

// Run plays every scenario against both services, and leaves nothing behind. It fails if Onceward's
// side broke the promise.
func Run(ctx context.Context, opts Options) (err error) {
	var shops [2]*shop // plain, then protected
	for i := range shops {
		if shops[i], err = openShop(ctx, opts.Worker, i == 1); err != nil {
			return interrupted(ctx, err)
		}
		defer func() { err = errors.Join(err, shops[i].close()) }()
	}

	table := table{out: opts.Out, color: opts.Color}
	table.head()
	for n, s := range scenarios {
		var results [2]result
		var errs [2]error
		var wg sync.WaitGroup
		for i, shop := range shops {
			wg.Go(func() { results[i], errs[i] = shop.play(ctx, s, fmt.Sprintf("order-%d", n+1)) })
		}
		wg.Wait()
		if err := errors.Join(errs[0], errs[1], ctx.Err()); err != nil {
			return interrupted(ctx, err)
		}
		table.row(s, results)
	}
	table.foot()
	if table.wrong[1] > 0 {
		return errors.New("demo: Onceward's side went wrong, which is a bug; please report it with the table above")
	}
	return table.err
}

func interrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("demo: interrupted")
	}
	return fmt.Errorf("demo: %w", err)
}

// What a customer can be told.
const (
	paid    = "paid"
	failed  = "failed"
	unknown = "unknown"
)

// A result is how one order ended.
type result struct {
	charges int
	told    string
}

// wrong reports whether the customer was charged too often, or told something untrue.
func (r result) wrong() bool {
	return r.charges > 1 || r.told == failed && r.charges > 0 || r.told == paid && r.charges == 0
}
