package outcome

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

var errPlain = errors.New("plain")

func describe(err error) string {
	s := Of(err).String()
	for _, c := range []struct {
		is   func(error) bool
		name string
	}{{IsNotApplied, "not-applied"}, {IsRejected, "rejected"}, {IsSettled, "settled"}, {IsPending, "pending"}} {
		if c.is(err) {
			s += " " + c.name
		}
	}
	return s
}

func TestReadingMarks(t *testing.T) {
	const notApplied, rejected, settled = "failed not-applied", "failed rejected", "failed rejected settled"
	n, r, s, p := NotApplied(errPlain), Rejected(errPlain), Settled(errPlain), Pending(errPlain)
	for name, c := range map[string]struct {
		err  error
		want string
	}{
		"nil":                      {nil, "succeeded"},
		"marked nil":               {Uncertain(Rejected(Relayed(Own(Adopt(nil))))), "succeeded"},
		"plain":                    {errPlain, "unknown"},
		"timeout":                  {context.DeadlineExceeded, "unknown"},
		"not applied":              {n, notApplied},
		"rejected":                 {r, rejected},
		"settled":                  {s, settled},
		"pending":                  {p, "unknown pending"},
		"wrapped":                  {fmt.Errorf("a: %w", n), notApplied},
		"quoted":                   {errors.New(n.Error()), "unknown"},
		"outermost doubt":          {Uncertain(fmt.Errorf("a: %w", s)), "unknown"},
		"outermost failure":        {NotApplied(Uncertain(r)), notApplied},
		"joined with plain":        {errors.Join(n, errPlain), "unknown"},
		"joined after plain":       {fmt.Errorf("%w: %w", errPlain, r), "unknown"},
		"joined failures":          {errors.Join(n, n), notApplied},
		"joined with a refusal":    {errors.Join(n, r), rejected},
		"joined, partly settled":   {errors.Join(s, n), rejected},
		"joined, all settled":      {errors.Join(s, s), settled},
		"joined with pending":      {errors.Join(p, n), "unknown"},
		"nested joins":             {errors.Join(n, errors.Join(n, errPlain)), "unknown"},
		"marked join":              {NotApplied(errors.Join(errPlain, errPlain)), notApplied},
		"join of nothing":          {fmt.Errorf("%w %w", error(nil), error(nil)), "unknown"},
		"relayed":                  {Relayed(s), settled},
		"own":                      {Own(n), notApplied},
		"own of relayed":           {Own(fmt.Errorf("a: %w", Relayed(n))), "unknown"},
		"own of relayed pending":   {Own(Relayed(p)), "unknown"},
		"own of partly relayed":    {Own(errors.Join(n, Relayed(n))), "unknown"},
		"own of marked again":      {Own(Rejected(Relayed(n))), rejected},
		"adopted":                  {Own(Adopt(Relayed(n))), notApplied},
		"adopted settled":          {Own(Adopt(Relayed(s))), rejected},
		"adopted doubt is no less": {Own(Adopt(errPlain)), "unknown"},
	} {
		if got := describe(c.err); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestIsMarkedTellsDoubtFromSilence(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want bool
	}{
		"nil":              {nil, false},
		"plain":            {errPlain, false},
		"plain, relayed":   {Relayed(errPlain), false},
		"uncertain":        {Uncertain(errPlain), true},
		"wrapped":          {fmt.Errorf("a: %w", Rejected(errPlain)), true},
		"second of a join": {errors.Join(errPlain, Uncertain(errPlain)), true},
	} {
		if got := IsMarked(c.err); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestMarksKeepTextIsAndAs(t *testing.T) {
	cause := &fs.PathError{Op: "open", Path: "x", Err: fs.ErrNotExist}
	for _, mark := range []func(error) error{NotApplied, Rejected, Settled, Uncertain, Pending, Relayed, Own, Adopt} {
		err := mark(Relayed(NotApplied(cause)))
		if as, _ := errors.AsType[*fs.PathError](err); as != cause || !errors.Is(err, fs.ErrNotExist) || err.Error() != cause.Error() {
			t.Errorf("%#v hides its cause", err)
		}
	}
}
