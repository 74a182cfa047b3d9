package outcome

type kind uint8

const (
	uncertain kind = iota
	pending
	notApplied
	rejected
	settled
)

func (k kind) failed() bool { return k >= notApplied }

type verdict struct {
	kind    kind
	relayed bool
}

type marked struct {
	err error
	verdict
}

func (m *marked) Error() string { return m.err.Error() }
func (m *marked) Unwrap() error { return m.err }

func mark(err error, v verdict) error {
	if err == nil {
		return nil
	}
	return &marked{err, v}
}

// read finds the outermost marks. errors.As will not do: it stops at the first part of a join.
func read(err error) verdict {
	for {
		switch e := err.(type) { //nolint:errorlint // this is the walk over wrapped errors
		case *marked:
			return e.verdict
		case interface{ Unwrap() error }:
			err = e.Unwrap()
		case interface{ Unwrap() []error }:
			return readJoined(e.Unwrap())
		default:
			return verdict{}
		}
	}
}

func readJoined(parts []error) verdict {
	var whole verdict
	first := true
	for _, part := range parts {
		if part == nil {
			continue
		}
		v := read(part)
		if first {
			whole, first = v, false
			continue
		}
		whole = verdict{join(whole.kind, v.kind), whole.relayed || v.relayed}
	}
	return whole
}

// join gives the strongest claim that is true of two parts together. One refused part is enough to
// make a repeat pointless, but Settled needs both.
func join(a, b kind) kind {
	switch {
	case a == b:
		return a
	case a.failed() && b.failed():
		return rejected
	default:
		return uncertain
	}
}
