package standin

import (
	"fmt"
	"net/http"
	"slices"
)

// Dispatch is a field service's list of work orders. It accepts every assignment, so it cannot
// pick a winner for the application.
func Dispatch(s *Service) {
	handle(s, "GET /jobs", func(b *book, _ *http.Request, _ struct{}) reply { return ok(jobs(b)) })
	handle(s, "POST /jobs", func(b *book, _ *http.Request, in struct{ Title string }) reply {
		id := fmt.Sprint("WO-", 1001+len(b.Entries))
		b.add("ev_", "job", id, in.Title)
		return ok(job{ID: id, Title: in.Title, Status: "open"})
	})
	jobRoute(s, "GET /jobs/{id}", func(_ *book, j job, _ job) reply { return ok(j) })
	jobRoute(s, "POST /jobs/{id}/cancel", func(b *book, j job, _ job) reply {
		return ok(b.add("ev_", "cancelled", j.ID, ""))
	})
	jobRoute(s, "POST /jobs/{id}/assign", func(b *book, j job, in job) reply {
		e := b.add("as_", "assigned", j.ID, in.Technician)
		return ok(object{"id": e.ID, "technician": in.Technician})
	})
	// Ending an assignment that is no longer the current one changes nothing.
	jobRoute(s, "POST /jobs/{id}/unassign", func(b *book, j job, in job) reply {
		if j.Assignment != "" && j.Assignment == in.Assignment {
			b.add("ev_", "unassigned", j.ID, j.Technician)
		}
		return ok(object{})
	})
}

type job struct {
	ID         string `json:"id"`
	Title      string `json:"title"`
	Status     string `json:"status"`
	Technician string `json:"technician"`
	Assignment string `json:"assignment"`
}

func jobs(b *book) []job {
	all := []job{
		{ID: "WO-1", Title: "Boiler will not light, 14 Mill Lane", Status: "open"},
		{ID: "WO-2", Title: "Lift stuck between floors, Harbour House", Status: "open"},
		{ID: "WO-3", Title: "Replace the meter, 8 Station Road", Status: "open"},
		{ID: "WO-4", Title: "Service the chiller, Unit 5", Status: "cancelled"},
	}
	for _, e := range b.Entries {
		if e.Kind == "job" {
			all = append(all, job{ID: e.Subject, Title: e.Detail, Status: "open"})
			continue
		}
		j := &all[slices.IndexFunc(all, func(j job) bool { return j.ID == e.Subject })]
		switch e.Kind {
		case "assigned":
			j.Technician, j.Assignment = e.Detail, e.ID
		case "unassigned":
			j.Technician, j.Assignment = "", ""
		case "cancelled":
			j.Status = "cancelled"
		}
	}
	return all
}

func jobRoute(s *Service, pattern string, fn func(b *book, found, in job) reply) {
	handle(s, pattern, func(b *book, r *http.Request, in job) reply {
		for _, j := range jobs(b) {
			if j.ID == r.PathValue("id") {
				return fn(b, j, in)
			}
		}
		return refuse(http.StatusNotFound, "not_found", "There is no such work order.")
	})
}
