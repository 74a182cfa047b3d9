package idem

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/onceward/onceward/internal/digest"
)

// typed carries one call of an Op or a Step between its Go values and the bytes in a record.
type typed[In, Out any] struct {
	key     Key
	in      In
	encoded []byte // in, if it was needed
	fn      func(context.Context, In) (Out, error)
	resolve resolver[In, Out]
	out     Out // from this call's own run

	former        [][]byte // once computed
	upgradeInput  func(json.RawMessage) (In, error)
	upgradeResult func(json.RawMessage) (Out, error)
	unfitResult   error // why the stored result could not be read, if so
}

func newTyped[In, Out any](name string, fn func(context.Context, In) (Out, error), r Recovery, key Key, in In) (*typed[In, Out], error) {
	if fn == nil {
		return nil, invalid("%s has no Run", name)
	}
	resolve, err := resolverOf[In, Out](r)
	return &typed[In, Out]{key: key, in: in, fn: fn, resolve: resolve}, err
}

func (w *typed[In, Out]) encodeInput() (err error) {
	var lost []loss
	if w.encoded, lost, err = marshal(&w.in, true); err != nil {
		return invalid("the input cannot be encoded as JSON: %v", err)
	}
	if len(lost) > 0 {
		return invalid(`JSON would lose part of the input, so different inputs would look alike: %s; `+
			`give the type a MarshalJSON method, export the field, or tag it json:"-" if it does not count`, lost[0].reason)
	}
	return nil
}

func (w *typed[In, Out]) fingerprint(parts func(In) []string) []byte {
	if parts != nil {
		return digestOfParts(parts(w.in))
	}
	return digest.OfJSON(w.encoded, nil)
}

func (w *typed[In, Out]) formerFingerprints() [][]byte {
	if w.former == nil {
		w.former = formerFingerprints(w.in)
	}
	return w.former
}

func (w *typed[In, Out]) work() work {
	out := work{input: w.encoded, run: w.run}
	if w.resolve != nil {
		out.ask = w.ask
	}
	return out
}

// input prefers the caller's own value, which has the fields that JSON leaves out.
func (w *typed[In, Out]) input(encoded []byte) (In, error) {
	if bytes.Equal(encoded, w.encoded) {
		return w.in, nil
	}
	in, err := decodeOrUpgrade(encoded, asInput, w.upgradeInput)
	if err != nil {
		return in, codeChanged("the stored input does not fit %s: %v; set UpgradeInput", reflect.TypeFor[In](), err)
	}
	return in, nil
}

// decodeOrUpgrade reads a stored value, and turns to upgrade only if the value does not fit a T.
func decodeOrUpgrade[T any](stored []byte, as use, upgrade func(json.RawMessage) (T, error)) (T, error) {
	v, err := decodeWhole[T](stored, as)
	if err != nil && upgrade != nil {
		v, err = upgrade(bytes.Clone(stored))
	}
	if err != nil {
		var none T
		return none, err
	}
	return v, nil
}

func (w *typed[In, Out]) run(ctx context.Context, encoded []byte) (Reply, error) {
	in, err := w.input(encoded)
	if err != nil {
		return Reply{}, err
	}
	if w.out, err = w.fn(ctx, in); err != nil {
		return Reply{}, err
	}
	return replyOf(&w.out), nil
}

func (w *typed[In, Out]) ask(ctx context.Context, encoded []byte, started time.Time) (Reply, bool, error) {
	in, err := w.input(encoded)
	if err != nil {
		return Reply{}, false, err
	}
	out, found, err := w.resolve(ctx, Doubt[In]{w.key, in, started})
	if err != nil || !found {
		return Reply{}, false, err
	}
	return replyOf(&out), true, nil
}

// replyOf cannot fail, because the effect has happened. A replay says that the value is missing.
func replyOf[Out any](out *Out) Reply {
	data, lost, err := marshal(out, false)
	if err != nil || len(lost) > 0 {
		return Reply{Omitted: true}
	}
	return Reply{Data: data}
}

var errNotStored = errors.New("it was too large, JSON could not hold all of it, it was not given by the operator, or it has been erased")

func (w *typed[In, Out]) result(ans Answer, err error) (Result[Out], error) {
	res := Result[Out]{State: ans.State, Replayed: ans.Replayed, Generation: ans.Generation}
	if ans.State != Succeeded {
		return res, err
	}
	if ans.Ran {
		res.Value = w.out
		return res, err
	}
	var missing error
	switch t := reflect.TypeFor[Out](); {
	case t.Size() == 0:
	case len(ans.Data) == 0:
		missing = errNotStored
	default:
		if res.Value, missing = decodeOrUpgrade(ans.Data, asResult, w.upgradeResult); missing != nil {
			missing = fmt.Errorf("the stored result does not fit %s: %w; set UpgradeResult", t, missing)
			w.unfitResult = missing
		}
	}
	switch {
	case missing == nil:
		return res, err
	case err == nil:
		return res, because(ErrNoResult, missing)
	default: // ErrTaken, without the winner's value
		return res, because(err, because(ErrNoResult, missing))
	}
}
