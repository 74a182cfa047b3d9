package proxy

import "net/http"

// An observed request must fare as it would with no gateway. It is delivered at most once, neither the
// breaker nor the timeout stops it, and its client hears all that the upstream says.
type observed struct{ client http.ResponseWriter }

// overdue tells the observer that the timeout would have ended the request.
func (o *observed) overdue() {
	if observer, ok := o.client.(interface{ Overdue() }); ok {
		observer.Overdue()
	}
}
