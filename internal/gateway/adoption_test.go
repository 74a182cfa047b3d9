package gateway_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/onceward/onceward/internal/gateway"
	"github.com/onceward/onceward/internal/testing/testbin"
	"github.com/onceward/onceward/internal/testing/testnet"
	"github.com/onceward/onceward/internal/testing/testserver"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/memstore"
)

// fromGitHub gives the headers of a delivery whose body is payment.
func fromGitHub(secret string) []string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(payment))
	return []string{"X-GitHub-Delivery", "d-1", "X-GitHub-Event", "push", "X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil))}
}

func TestAWebhookIsRerunForAsLongAsItsSenderRetries(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]int{"": http.StatusCreated, ", rerun_within: 1d": http.StatusBadGateway} {
		var ahead atomic.Int64
		up := newService(t, func(w http.ResponseWriter, r *http.Request) {
			if ahead.Load() == 0 {
				drop(w, r)
			}
			created(w, r)
		})
		g := must(gateway.New(t.Context(), decode(t, "routes: [{match: POST /, webhook: {from: github, secret: s}, on_unknown: rerun"+setting+"}]", up.URL), gateway.Options{
			Store:  memstore.New(memstore.WithClock(func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) })),
			Logger: slog.New(slog.DiscardHandler),
		}))
		front := httptest.NewServer(g)
		t.Cleanup(func() { front.Close(); _ = g.Guard().Close(t.Context()) })
		post(front.URL, "", payment, fromGitHub("s")...).want(t, http.StatusBadGateway, "unknown")
		ahead.Store(int64(71 * time.Hour))
		if got := post(front.URL, "", payment, fromGitHub("s")...); got.StatusCode != want {
			t.Errorf("with %q, a redelivery on the third day got %d, want %d", setting, got.StatusCode, want)
		}
	}
}

func TestAnObserverStartsWhileItsStoreIsDown(t *testing.T) {
	t.Parallel()
	up, redis := newService(t, created), testserver.Redis(t)
	network := testnet.New(t, redis.Addr)
	network.Refuse()
	file := writeFile(t, "c.yaml", "observe: true")
	g := testbin.Gateway(t, "--config", file, "--upstream", up.URL, "--admin", "127.0.0.1:0", "--store", redis.Via(network.Addr))
	logs := func(text string) {
		t.Helper()
		eventually(t, "the log says "+text, func() bool { return strings.Contains(g.Log(), text) })
	}
	for range 2 {
		post(g.URL+"/pay", "k", payment).want(t, http.StatusCreated, "")
	}
	get(g.AdminURL+"/readyz").want(t, http.StatusOK, "")

	noError(t, os.WriteFile(file, []byte("observe: false"), 0o600))
	noError(t, g.Signal(syscall.SIGHUP))
	logs("no route can be enforced")
	post(g.URL+"/other", "k2", payment).want(t, http.StatusCreated, "")

	network.Heal()
	logs("the store is open")
	noError(t, g.Signal(syscall.SIGHUP))
	logs("msg=reloaded")
	post(g.URL+"/pay", "k", payment, "Idempotency-Age", "600").wantProblem(t, "lost")
	first := post(g.URL+"/pay", "new", payment).want(t, http.StatusCreated, "succeeded")
	post(g.URL+"/pay", "new", payment).wantReplayOf(t, first)
	if got := countsIn(reportOf(t, g))["POST /pay"]; got.Writes != 2 || got.DuplicatesByKey != 1 {
		t.Errorf("the report says %+v", got)
	}
	noError(t, g.Stop())

	mistyped := testbin.Run(t, "gateway", "--observe", "--listen", "127.0.0.1:0", "--upstream", up.URL, "--store", "reddis://"+network.Addr)
	wantText(t, mistyped.Stderr, "a store URL starts with")
}

func TestAnObserverStartsWhileItsStoreIsSilent(t *testing.T) {
	t.Parallel()
	up, redis := newService(t, created), testserver.Redis(t)
	network := testnet.New(t, redis.Addr)
	network.Partition()
	g := testbin.Gateway(t, "--observe", "--upstream", up.URL, "--store", redis.Via(network.Addr))
	post(g.URL+"/pay", "k", payment).want(t, http.StatusCreated, "")
	network.Heal()
	eventually(t, "the store opens", func() bool { return strings.Contains(g.Log(), "the store is open") })
}

func TestAnObserverStartsWhateverKeysItsStoreHas(t *testing.T) {
	t.Parallel()
	up := newService(t, created)
	enforcing := start(t, "trusted_proxies: [127.0.0.1]\nscope: {header: X-Tenant}", up.URL)
	post(enforcing.URL, "k", payment, "X-Tenant", "north").want(t, http.StatusCreated, "succeeded")
	opts := gateway.Options{Store: &enforcing.store, Logger: slog.New(slog.DiscardHandler)}
	observer, err := gateway.New(t.Context(), decode(t, "observe: true", up.URL), opts)
	noError(t, err)
	noError(t, observer.Guard().Close(t.Context()))
	_, err = gateway.New(t.Context(), decode(t, "", up.URL), opts)
	wantText(t, fmt.Sprint(err), "lose track of live keys")
}

func TestAnObserverSaysOnceThatItDropsAProxysHeaders(t *testing.T) {
	t.Parallel()
	up := newService(t, created)
	for settings, warnings := range map[string]int{"observe: true": 1, "observe: true\ntrusted_proxies: [127.0.0.1]": 0} {
		g := start(t, settings, up.URL)
		for range 2 {
			get(g.URL, "X-Forwarded-Proto", "https").want(t, http.StatusCreated, "")
		}
		if got := strings.Count(g.logged(), "trusted_proxies"); got != warnings {
			t.Errorf("%q gave %d warnings, want %d", settings, got, warnings)
		}
	}
}

func TestEachKindOfServerMayBeDownForAnObserver(t *testing.T) {
	t.Parallel()
	addr := strings.TrimPrefix(freeURL(t), "http://")
	for _, url := range []string{"redis://:hunter2@" + addr, "postgres://app:hunter2@" + addr + "/db", "mysql://app:hunter2@" + addr + "/db"} {
		store, err := gateway.OpenForObserving(t.Context(), url, slog.New(slog.DiscardHandler))
		noError(t, err)
		if _, err := store.Get(t.Context(), "k"); !outcome.IsNotApplied(err) || store.Refusal() == nil {
			t.Errorf("%s: a read gave %v", url, err)
		}
		noError(t, store.Close())
	}
}
