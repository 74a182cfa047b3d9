package outcomehttp

import (
	"net/http"
	"strings"
)

// Status is a value of [StatusHeader].
type Status string

// What a response can say about its request.
const (
	Succeeded  Status = "succeeded"   // the key took effect
	Rejected   Status = "rejected"    // the key had no effect and never will
	Void       Status = "void"        // the key was closed before it ran, and never will run
	NotApplied Status = "not-applied" // this request had no effect; others with its key may have
	Running    Status = "running"     // an earlier request with this key is still at work
	Unknown    Status = "unknown"     // the key may have taken effect
)

// ParseStatus reads a [Status], ignoring case and surrounding space. For any other text it returns
// [Unknown] and false.
func ParseStatus(text string) (Status, bool) {
	text = strings.TrimSpace(text)
	for _, s := range [...]Status{Succeeded, Rejected, Void, NotApplied, Running, Unknown} {
		if strings.EqualFold(text, string(s)) {
			return s, true
		}
	}
	return Unknown, false
}

// Declared returns the status that a response's header states, and whether it states one. Values
// that are not understood, or that disagree, state [Unknown].
func Declared(h http.Header) (Status, bool) {
	var declared Status
	for _, line := range h[StatusHeader] {
		for text := range strings.SplitSeq(line, ",") {
			s, _ := ParseStatus(text)
			if declared != "" && s != declared {
				return Unknown, true
			}
			declared = s
		}
	}
	if declared == "" {
		return Unknown, false
	}
	return declared, true
}

// ForCode is the status table: what a status code proves when nothing else is known.
//
//	301, 307, 308, 401, 403, 407, 408, 425, 429   NotApplied
//	101, 2xx, other 3xx                           Succeeded
//	other 4xx                                     Rejected
//	5xx, anything else                            Unknown
//
// A 503 is Unknown because a closing server sends it after a write too.
func ForCode(code int) Status {
	switch code {
	case http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
		http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
		http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return NotApplied
	case http.StatusSwitchingProtocols:
		return Succeeded
	}
	switch code / 100 {
	case 2, 3:
		return Succeeded
	case 4:
		return Rejected
	default:
		return Unknown
	}
}

// Classify reads a response from another hop; keyed says whether its request carried a key. The
// [Declared] status wins, and otherwise [ForCode] decides, except that a keyed 409 is [Unknown]:
// other servers use it for "still in flight".
func Classify(code int, h http.Header, keyed bool) Status {
	if s, ok := Declared(h); ok {
		return s
	}
	if keyed && code == http.StatusConflict {
		return Unknown
	}
	return ForCode(code)
}

// SafeMethod reports whether a method only reads: GET (or ""), HEAD or OPTIONS.
func SafeMethod(method string) bool {
	return method == "" || method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}
