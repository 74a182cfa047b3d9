// Package desk is what an operator does with keys: find them, read them and settle them. The
// command line and the admin API are thin layers over it, so both follow the same rules.
package desk

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/onceward/onceward/idem"
)

// A Desk works on the records of one store.
type Desk struct {
	Guard *idem.Guard
	// MaxScan bounds the records that one listing reads, apart from unknown ones. Zero is no bound.
	MaxScan int
}

// A Kind says why a request was refused. Errors of no Kind come from the store.
type Kind int

// The kinds of refusal. None of them changed anything.
const (
	Invalid  Kind = iota + 1 // the request itself is wrong
	NotFound                 // there is no such record
	Conflict                 // the record is not as the request expects
)

// A Refusal is an error whose text is meant for the operator.
type Refusal struct {
	Kind    Kind
	Message string
}

func (r *Refusal) Error() string { return r.Message }

func refuse(kind Kind, format string, args ...any) error {
	return &Refusal{kind, fmt.Sprintf(format, args...)}
}

// ParseState reads a state in any letter case. It must be one of those allowed.
func ParseState(text string, allowed ...idem.State) (idem.State, error) {
	names := make([]string, len(allowed))
	for i, state := range allowed {
		if names[i] = string(state); strings.EqualFold(strings.TrimSpace(text), names[i]) {
			return state, nil
		}
	}
	return "", refuse(Invalid, "the state %s is not one of %s", quote(text), strings.Join(names, ", "))
}

// ParseFilterState reads the state to list. An empty text or "all" selects every state.
func ParseFilterState(text string) (idem.State, error) {
	if t := strings.TrimSpace(text); t == "" || strings.EqualFold(t, "all") {
		return "", nil
	}
	return ParseState(text, idem.Unknown, idem.Running, idem.Succeeded, idem.Rejected, idem.Void)
}

// A version is shown with a letter in front, since JavaScript and spreadsheets round long numbers.
func formatVersion(v idem.Version) string {
	if v == 0 {
		return ""
	}
	return "v" + strconv.FormatInt(int64(v), 36)
}

func parseVersion(text string) (idem.Version, error) {
	if text = strings.TrimSpace(text); text == "" {
		return 0, nil
	}
	digits, ok := strings.CutPrefix(strings.ToLower(text), "v")
	n, err := strconv.ParseInt(digits, 36, 64)
	if !ok || err != nil || n <= 0 {
		return 0, refuse(Invalid, "%s is not a version; copy it from the key's record, where it starts with v", quote(text))
	}
	return idem.Version(n), nil
}
