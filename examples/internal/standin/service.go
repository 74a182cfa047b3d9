// Package standin plays the outside systems that the example applications talk to: a payment
// provider, an order system, a mailer, a dispatch system, a helpdesk and a model.
//
// They know nothing of Onceward. Each effect is appended to a ledger on disk, and all but the mailer
// apply a keyed request as often as it arrives, so that an application which repeats one is found out.
package standin

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	_ "modernc.org/sqlite" // the ledger's driver
)

const maxRequest = 1 << 20

// A Service is the HTTP API of some outside systems, over one ledger.
type Service struct {
	mux *http.ServeMux
	db  *sql.DB
}

// An Entry is one effect in the ledger.
type Entry struct {
	ID      string `json:"id"`
	Kind    string `json:"kind"`
	Subject string `json:"subject"` // the order or incident
	Detail  string `json:"detail"`
}

// book is all that a Service remembers.
type book struct {
	Entries []Entry
	Replies map[string]reply // by idempotency key
}

type reply struct {
	Status int             `json:"status"`
	Body   json.RawMessage `json:"body"`
	lost   bool            // hang up in place of sending it
}

// Open opens the ledger at path and serves the given systems over it. Processes may share the file.
func Open(path string, systems ...func(*Service)) (*Service, error) {
	db, err := sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(normal)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if _, err := db.Exec(`CREATE TABLE IF NOT EXISTS book (id INTEGER PRIMARY KEY, json BLOB NOT NULL);
		INSERT OR IGNORE INTO book VALUES (1, '{"Replies": {}}')`); err != nil {
		return nil, errors.Join(fmt.Errorf("open the ledger %s: %w", path, err), db.Close())
	}
	s := &Service{mux: http.NewServeMux(), db: db}
	handle(s, "GET /ledger", func(b *book, _ *http.Request, _ struct{}) reply { return ok(b.Entries) })
	handle(s, "POST /keys/{key}/close", closeKey)
	for _, mount := range systems {
		mount(s)
	}
	return s, nil
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// Close closes the ledger.
func (s *Service) Close() error { return s.db.Close() }

// closeKey reports the reply that a key got. If it got none, it now never will: a request that
// arrives later is refused. That is what makes "not found" final.
func closeKey(b *book, r *http.Request, _ struct{}) reply {
	key := r.PathValue("key")
	if _, seen := b.Replies[key]; !seen {
		b.Replies[key] = refuse(http.StatusGone, "key_closed", "This request was called off before it arrived.")
	}
	return ok(b.Replies[key])
}

// handle serves a JSON route. Each request is one transaction, which goes on if the client hangs up.
func handle[In any](s *Service, pattern string, fn func(*book, *http.Request, In) reply) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			refuse(http.StatusBadRequest, "bad_request", err.Error()).send(w)
			return
		}
		key := r.Header.Get("Idempotency-Key")
		var answer reply
		err := s.update(func(b *book) {
			if answer = b.Replies[key]; answer.Status == http.StatusGone {
				return
			}
			if answer = fn(b, r, in); key != "" && answer.Status != 0 {
				b.Replies[key] = answer
			}
		})
		if err != nil {
			answer = refuse(http.StatusInternalServerError, "ledger", err.Error())
		}
		answer.send(w)
	})
}

func (s *Service) update(change func(*book)) error {
	tx, err := s.db.BeginTx(context.Background(), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it only fails after a commit
	var before []byte
	if err := tx.QueryRow(`SELECT json FROM book`).Scan(&before); err != nil {
		return err
	}
	var b book
	if err := json.Unmarshal(before, &b); err != nil {
		return err
	}
	change(&b)
	after := encode(b)
	if string(after) == string(before) {
		return nil
	}
	if _, err := tx.Exec(`UPDATE book SET json = ?`, []byte(after)); err != nil {
		return err
	}
	return tx.Commit()
}

func (b *book) add(prefix, kind, subject, detail string) Entry {
	e := Entry{ID: fmt.Sprint(prefix, 1001+len(b.Entries)), Kind: kind, Subject: subject, Detail: detail}
	b.Entries = append(b.Entries, e)
	return e
}

// about returns the entries on one subject, oldest first.
func (b *book) about(subject string) []Entry {
	var found []Entry
	for _, e := range b.Entries {
		if e.Subject == subject {
			found = append(found, e)
		}
	}
	return found
}

type object = map[string]any

func ok(body any) reply { return reply{Status: http.StatusOK, Body: encode(body)} }

func refuse(status int, code, message string) reply {
	return reply{Status: status, Body: encode(object{"code": code, "message": message})}
}

func (r reply) send(w http.ResponseWriter) {
	if r.lost {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(r.Status)
	w.Write(r.Body)
}

func encode(v any) json.RawMessage {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err) // only this package's own plain values come here
	}
	return data
}
