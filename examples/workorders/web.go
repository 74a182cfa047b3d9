package main

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/onceward/onceward/examples/internal/rest"
	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome"
)

const (
	maxForm = 16 << 10
	maxName = 100
)

//go:embed index.html
var page embed.FS

type board struct {
	dispatch dispatch
	claim    idem.Op[Claim, Assignment]
	release  idem.Op[Release, struct{}]
}

// An answer is the reply to a click, or a row of the board.
type answer struct {
	Job        string `json:"job,omitempty"`
	Title      string `json:"title,omitempty"`
	Status     string `json:"status,omitempty"`
	Message    string `json:"message,omitempty"`
	Holder     string `json:"holder,omitempty"`
	Generation int64  `json:"generation,omitempty,string"`
}

func (b board) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", http.FileServerFS(page))
	mux.HandleFunc("GET /jobs", b.list)
	mux.Handle("POST /jobs/{id}/claim", click(b.claimJob))
	mux.Handle("POST /jobs/{id}/release", click(b.releaseJob))
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, maxForm))
}

func (b board) claimJob(ctx context.Context, c Claim, _ *http.Request) (int, answer) {
	won, err := b.claim.Call(ctx, idem.NewKey(c.Job), c)
	err = b.complete(ctx, c.Job, &won, err)
	held := answer{Holder: won.Value.Technician, Generation: won.Generation}
	switch {
	case err == nil && won.Replayed:
		held.Message = c.Job + " is already yours."
		return http.StatusOK, held
	case err == nil:
		held.Message = c.Job + " is yours."
		return http.StatusCreated, held
	case errors.Is(err, idem.ErrTaken):
		return http.StatusConflict, answer{Holder: held.Holder, Message: held.Holder + " got " + c.Job + " first."}
	default:
		return trouble(err)
	}
}

func (b board) releaseJob(ctx context.Context, c Claim, r *http.Request) (int, answer) {
	generation, err := strconv.ParseInt(strings.TrimSpace(r.FormValue("generation")), 10, 64)
	if err != nil || generation <= 0 {
		return http.StatusBadRequest, answer{Message: "Give the generation that came with your claim."}
	}
	held, err := b.claim.Status(ctx, idem.NewKey(c.Job))
	switch err := b.complete(ctx, c.Job, &held, err); {
	case err != nil:
		return trouble(outcome.NotApplied(err))
	case held.State != idem.Succeeded || held.Generation != generation:
		return http.StatusOK, answer{Message: "That claim on " + c.Job + " has already ended."}
	case claimant(held.Value.Technician) != claimant(c.Technician):
		return http.StatusForbidden, answer{Holder: held.Value.Technician, Message: "Only " + held.Value.Technician + " can release " + c.Job + "."}
	}
	key := idem.NewKey(c.Job, strconv.FormatInt(generation, 10))
	if _, err := b.release.Do(ctx, key, Release{c.Job, held.Value.ID, generation}); err != nil {
		return trouble(err)
	}
	return http.StatusOK, answer{Message: c.Job + " is back on the board."}
}

// complete asks the dispatch system for the assignment of a claim that an operator has resolved as
// won without giving one. It returns what is left of err.
func (b board) complete(ctx context.Context, id string, claim *idem.Result[Assignment], err error) error {
	if claim.State != idem.Succeeded || claim.Value.ID != "" {
		return err
	}
	job, readErr := b.dispatch.job(ctx, id)
	if readErr != nil {
		return outcome.Uncertain(readErr)
	}
	if claim.Value = (Assignment{job.Assignment, job.Technician}); errors.Is(err, idem.ErrNoResult) {
		return nil
	}
	return err
}

// trouble keeps "no" apart from "not known yet".
func trouble(err error) (int, answer) {
	switch {
	case errors.Is(err, rest.ErrNotFound):
		return http.StatusNotFound, answer{Message: err.Error()}
	case outcome.IsRejected(err):
		return http.StatusUnprocessableEntity, answer{Message: err.Error()}
	case outcome.Of(err) == outcome.Failed:
		slog.Warn("not applied", "err", err)
		return http.StatusServiceUnavailable, answer{Message: "That click changed nothing. Please try again."}
	default:
		slog.Warn("in doubt", "err", err)
		return http.StatusAccepted, answer{Message: "We are still confirming this. Click again in a moment to find out."}
	}
}

func (b board) list(w http.ResponseWriter, r *http.Request) {
	jobs, err := b.dispatch.jobs(r.Context())
	rows := make([]answer, len(jobs))
	for i, job := range jobs {
		held, statusErr := b.claim.Status(r.Context(), idem.NewKey(job.ID))
		if err = b.complete(r.Context(), job.ID, &held, statusErr); err != nil {
			break
		}
		rows[i] = answer{Job: job.ID, Title: job.Title, Status: job.Status, Holder: job.Technician}
		if held.State == idem.Succeeded {
			rows[i].Holder, rows[i].Generation = held.Value.Technician, held.Generation
		}
	}
	if err != nil {
		slog.Warn("list the jobs", "err", err)
		reply(w, http.StatusServiceUnavailable, answer{Message: "The board cannot be read just now."})
		return
	}
	reply(w, http.StatusOK, rows)
}

// click reads who clicked on what. A real application would take the technician from the session.
func click(handle func(context.Context, Claim, *http.Request) (int, answer)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.Join(strings.Fields(r.FormValue("technician")), " ")
		if name == "" || !utf8.ValidString(name) || utf8.RuneCountInString(name) > maxName {
			reply(w, http.StatusBadRequest, answer{Message: "Give a technician's name, of up to " + strconv.Itoa(maxName) + " characters."})
			return
		}
		// A phone that loses its signal does not cut the work short.
		status, a := handle(context.WithoutCancel(r.Context()), Claim{strings.ToUpper(r.PathValue("id")), name}, r)
		reply(w, status, a)
	})
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
