package idem

import (
	"context"

	"github.com/onceward/onceward/outcome"
)

// transact runs the work inside a transaction that also holds its record. The database keeps
// duplicates apart, so there is no lease, and a failure of any kind is undone.
func (t *task) transact(ctx context.Context) (Answer, error) {
	claim := t.seed.claimed(newToken())
	for {
		var (
			res   result
			final record
			end   Ending
		)
		snap, err := t.tx.Transact(ctx, t.id, writeOf(&claim), func(ctx context.Context, claimed Snapshot) Ending {
			rec := claim.stamped(stampOf(claimed.Written))
			f := newFrame(ctx, nil, t.id, &rec)
			reply, err := t.work.run(&f, t.work.input)
			res, end = result{reply, undone(err), true}, Ending{Err: err}
			switch final, _ = rec.finish(rec.attempt, res.report()); final.state {
			case Succeeded:
				end.Action, end.Write = Commit, writeOf(&final)
			case Rejected:
				end.Action, end.Write = CommitRecord, writeOf(&final)
			}
			return end
		})
		ans := Answer{Reply: res.reply, State: Absent, Ran: res.ran, Generation: int64(final.created)}
		switch {
		case err != nil:
			return t.transactionFailed(ctx, res, err)
		case snap.Version == 0:
			return ans, outcome.Relayed(res.err)
		case snap.Version == end.Write.Version:
			ans.State = final.state
			return ans, outcome.Relayed(outcome.Settled(res.err))
		}
		v, err := viewOf(snap)
		if err != nil {
			return Answer{State: Unknown}, err
		}
		if rec := v.current(); rec.state != Absent {
			return rec.answer(rec.decide(&t.asker, v.now))
		}
		// An operator freed the key before it ran in transactions, and left a note in our way.
		if _, _, err := t.replace(ctx, v.version, *absent); err != nil {
			return Answer{State: Absent}, because(ErrStore, err)
		}
	}
}

// undone marks the error of work whose transaction is rolled back.
func undone(err error) error {
	if outcome.IsRejected(err) {
		return outcome.Rejected(err)
	}
	return outcome.NotApplied(err)
}

// transactionFailed never passes on the work's reply, since the work was not committed as it ran.
func (t *task) transactionFailed(ctx context.Context, res result, err error) (Answer, error) {
	if outcome.IsPending(err) {
		return Answer{State: Running}, because(ErrRunning, err)
	}
	if ctx.Err() == nil {
		t.emit(ctx, Event{Kind: EventStoreError, Err: err})
	}
	switch {
	case outcome.Of(err) != outcome.Failed:
		return Answer{State: Unknown}, because(ErrUnknown, err)
	case res.err != nil:
		return Answer{State: Absent}, because(because(ErrStore, err), res.err)
	default:
		return Answer{State: Absent}, because(ErrStore, err)
	}
}
