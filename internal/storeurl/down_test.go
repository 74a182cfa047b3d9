package storeurl

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/internal/testing/testserver"
)

func (s *service) awaitRefusal(url string) (err error) {
	s.eventually("the server refuses", func() error {
		if err = refusal(s.T, Open, url); err == nil {
			return errors.New("it does not")
		}
		return nil
	})
	return err
}

func wantDown(t *testing.T, err error, text string) {
	t.Helper()
	if !Down(err) || !strings.Contains(err.Error(), text) {
		t.Fatalf("want an error with %q from a server that is down, got %v (Down: %v)", text, err, Down(err))
	}
}

// A load balancer with no server behind it accepts, and hangs up.
func TestAServerThatHangsUpIsDown(t *testing.T) {
	atOnce(t, []string{
		"redis://ADDR", "rediss://ADDR", "redis://ADDR?addr=ADDR", "redis://ADDR?master_name=m",
		"postgres://u@ADDR/d", "postgres://u@ADDR/d?sslmode=disable", "mysql://u@ADDR/d",
		"mysql://u:invalid@ADDR/d", // a password that is masked in the error
	}, func(t *testing.T, pattern string) {
		ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		defer ln.Close()
		go func() {
			for n := 0; ; n++ {
				conn, err := ln.AcceptTCP()
				if err != nil {
					return
				}
				_ = conn.SetLinger(n % 2) // with a reset, and in good order
				_ = conn.Close()
			}
		}()
		errs := make([]error, 40)
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { errs[i] = refusal(t, Open, strings.ReplaceAll(pattern, "ADDR", ln.Addr().String())) })
		}
		wg.Wait()
		for _, err := range errs {
			wantDown(t, err, "")
		}
	})
}

func TestARedisThatIsFullOrLoadingIsDown(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, testserver.Args("--enable-debug-command", "yes", "--loading-process-events-interval-bytes", "1024"))
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1, MaxRetries: -1})
	defer client.Close()
	s := &service{T: t}

	s.must(client.ConfigSet(t.Context(), "maxclients", "1").Err())
	wantDown(t, refusal(t, Open, server.URL), "")
	s.must(client.ConfigSet(t.Context(), "maxclients", "100").Err())

	s.must(client.Do(t.Context(), "DEBUG", "POPULATE", 50000).Err())
	s.must(client.ConfigSet(t.Context(), "key-load-delay", "1000").Err())
	go client.Do(t.Context(), "DEBUG", "RELOAD")
	wantDown(t, s.awaitRefusal(server.URL), "LOADING")
}

func TestASQLServerThatIsFullIsDown(t *testing.T) {
	atOnce(t, []testserver.Kind{testserver.KindPostgres, testserver.KindMySQL}, func(t *testing.T, kind testserver.Kind) {
		server, s, user := testserver.New(t, kind), &service{T: t}, "u"+strings.ToLower(rand.Text())
		at, err := url.Parse(server.URL)
		s.must(err)
		at.User = url.UserPassword(user, "p")
		if kind == testserver.KindPostgres {
			server.Exec("CREATE USER " + user + " PASSWORD 'p' CONNECTION LIMIT 0")
			wantDown(t, refusal(t, Open, at.String()), "53300")
			return
		}
		server.Exec("CREATE USER "+user+" IDENTIFIED BY 'p' WITH MAX_USER_CONNECTIONS 1", "GRANT ALL ON *.* TO "+user)
		other, err := sql.Open("mysql", user+":p@tcp("+server.Addr+")/")
		s.must(err)
		defer other.Close()
		s.must(other.PingContext(t.Context()))
		wantDown(t, refusal(t, Open, at.String()), "1226")
	})
}

func TestAPostgreSQLThatIsShuttingDownIsDown(t *testing.T) {
	t.Parallel()
	server, s := testserver.Postgres(t, testserver.Private()), &service{T: t}
	other, err := sql.Open("pgx", server.DSN)
	s.must(err)
	defer other.Close()
	s.must(other.PingContext(t.Context()))
	server.Nodes[0].Terminate() // it waits for that connection
	wantDown(t, s.awaitRefusal(server.URL), "57P03")
}

func TestAWrongPasswordIsNotDown(t *testing.T) {
	atOnce(t, []testserver.Kind{testserver.KindRedis, testserver.KindPostgres, testserver.KindMySQL}, func(t *testing.T, kind testserver.Kind) {
		at, err := url.Parse(testserver.New(t, kind).URL)
		if err != nil {
			t.Fatal(err)
		}
		at.User = url.UserPassword("nobody", "wrong")
		if err := refusal(t, Open, at.String()); err == nil || Down(err) {
			t.Errorf("got %v (Down: %v)", err, Down(err))
		}
	})
}
