package demo

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemhttp"
	"github.com/onceward/onceward/internal/storeurl"
)

const (
	loopback    = "127.0.0.1:0"
	chargesPath = "/charges"
	stallHeader = "Demo-Stall" // holds a request between its charge and its reply, to be killed there
	keysFile    = "keys.db"

	bankTime = 100 * time.Millisecond // long enough for two clicks to overlap
	lease    = time.Second            // short, so that a dead worker is noticed soon
)

// Work is the payment service. It prints its address to out, and serves until parent reaches its
// end. That means that the demo has died, so Work then clears dir away itself.
func Work(dir string, protected bool, parent io.Reader, out io.Writer) error {
	defer func() {
		for _, name := range []string{keysFile, keysFile + "-wal", keysFile + "-shm"} {
			_ = os.Remove(filepath.Join(dir, name))
		}
		_ = os.Remove(string(ledgerIn(dir)))
		_ = os.Remove(dir)
	}()
	service := &service{ledger: ledgerIn(dir)}
	defer service.mu.Lock() // for good: no charge may bring the ledger back

	mux := http.NewServeMux()
	mux.HandleFunc("POST "+chargesPath, service.charge)
	var handler http.Handler = mux
	if protected {
		quiet := slog.New(slog.DiscardHandler)
		store, err := storeurl.Open(context.Background(), "sqlite:"+filepath.Join(dir, keysFile), quiet)
		if err != nil {
			return err
		}
		defer store.Close()
		once, err := idemhttp.New(idem.New(store, idem.Options{Lease: lease, Logger: quiet}), idemhttp.Options{
			Routes: []idemhttp.Route{{Match: "POST " + chargesPath, Recover: idemhttp.Resolve(0, service.lookUp)}},
			Logger: quiet,
		})
		if err != nil {
			return err
		}
		handler = once.Wrap(mux)
	}

	listener, err := net.Listen("tcp", loopback)
	if err != nil {
		return err
	}
	defer listener.Close()
	go http.Serve(listener, handler) //nolint:errcheck // it ends with the process
	if _, err := fmt.Fprintln(out, listener.Addr()); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, parent)
	return err
}

// The service is the same on both sides, and knows nothing of keys.
type service struct {
	mu     sync.Mutex // held during a charge, so that a look-up waits for its end
	ledger ledger
}

func (s *service) charge(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	time.Sleep(bankTime)
	err := s.ledger.charge(r.FormValue("order"))
	s.mu.Unlock()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	if r.Header.Get(stallHeader) != "" {
		select {}
	}
	w.WriteHeader(http.StatusCreated)
}

// lookUp tells Onceward whether an attempt that it lost track of had charged.
func (s *service) lookUp(_ context.Context, d idemhttp.Doubt) (idemhttp.Reply, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	charges, err := s.ledger.count(d.Request.FormValue("order"))
	return idemhttp.Reply{Status: http.StatusCreated}, charges > 0, err
}
