package standin

import (
	"net/http"
	"regexp"
	"strings"
)

var incidentID = regexp.MustCompile(`(?i)\bINC-\d+\b`)

// Helpdesk is a ticket system. Every incident from INC-1 up exists and is open, until it is
// resolved. For an incident whose number ends in 7, the reply to a new ticket is lost.
func Helpdesk(s *Service) {
	handle(s, "GET /incidents/{id}", func(b *book, r *http.Request, _ struct{}) reply {
		id, status := r.PathValue("id"), "open"
		if incidentID.FindString(id) != id || id == "INC-0" {
			return refuse(http.StatusNotFound, "not_found", "There is no such incident.")
		}
		for _, e := range b.about(id) {
			if e.Kind == "resolved" {
				status = e.Kind
			}
		}
		return ok(object{"id": id, "status": status})
	})
	handle(s, "POST /incidents/{id}/resolve", func(b *book, r *http.Request, _ struct{}) reply {
		return ok(b.add("ev_", "resolved", r.PathValue("id"), ""))
	})
	handle(s, "POST /tickets", func(b *book, _ *http.Request, in struct{ Incident, Title string }) reply {
		answer := ok(object{"id": b.add("T-", "ticket", in.Incident, in.Title).ID, "title": in.Title})
		answer.lost = strings.HasSuffix(in.Incident, "7")
		return answer
	})
}
