//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/idempotency"
	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

// serveFiber puts Fiber's middleware where the gateway would be, set up as safely as its API allows:
// shared storage, a shared lock that is renewed, and keys scoped by caller. Its handler sends each
// request once, and has every doubtful ending stored, so that no retry follows one.
func serveFiber(r role) error {
	opts, err := redis.ParseURL(r.Store)
	if err != nil {
		return err
	}
	client := redis.NewClient(opts)
	app := fiber.New()
	app.Use(idempotency.New(idempotency.Config{
		Storage: redisStorage{client: client}, Lock: &redisLock{client: client}, Lifetime: 24 * time.Hour,
		KeyHeader: "Idempotency-Key", KeyScope: func(c fiber.Ctx) string { return c.Get("Authorization") },
	}))
	sender := outcomehttp.Once(&http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Second})
	var turn atomic.Uint32
	app.Post(string(hold), func(c fiber.Ctx) error {
		ctx, cancel := context.WithTimeout(context.Background(), upstreamTimeout)
		defer cancel()
		to := r.Upstreams[int(turn.Add(1))%len(r.Upstreams)] + string(hold)
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, to, bytes.NewReader(bytes.Clone(c.Body())))
		if err != nil {
			return err
		}
		for _, name := range []string{"Authorization", requestHeader} {
			req.Header.Set(name, string(c.Request().Header.Peek(name)))
		}
		resp, err := sender.RoundTrip(req)
		if outcome.IsNotApplied(err) {
			return fiber.ErrTooManyRequests // an error is not stored
		} else if err != nil {
			return c.SendStatus(http.StatusBadGateway)
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err != nil {
			return c.SendStatus(http.StatusBadGateway)
		} else if resp.StatusCode == http.StatusTooManyRequests {
			return fiber.ErrTooManyRequests
		}
		c.Set("Location", resp.Header.Get("Location"))
		return c.Status(resp.StatusCode).Send(body)
	})

	// Like the gateway, it finishes its work on SIGTERM, for as long as a lease.
	closing, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- app.Listen(r.Listen, fiber.ListenConfig{DisableStartupMessage: true}) }()
	select {
	case err := <-failed:
		return err
	case <-closing.Done():
		return app.ShutdownWithTimeout(lease)
	}
}

// redisStorage has the two methods that the middleware calls.
type redisStorage struct {
	fiber.Storage
	client *redis.Client
}

func (s redisStorage) GetWithContext(_ context.Context, key string) ([]byte, error) {
	value, err := s.client.Get(context.Background(), key).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return value, err
}

func (s redisStorage) SetWithContext(_ context.Context, key string, value []byte, ttl time.Duration) error {
	return s.client.Set(context.Background(), key, value, ttl).Err()
}

// redisLock is the usual lock: SET NX with a token and an expiry, which is the gateway's lease.
type redisLock struct {
	client *redis.Client
	held   sync.Map // key to the function that releases it
}

var expireOwn = redis.NewScript(`if redis.call("GET", KEYS[1]) == ARGV[1] then redis.call("PEXPIRE", KEYS[1], ARGV[2]) end return 0`)

func (l *redisLock) Lock(key string) error {
	ctx, name, token := context.Background(), "lock:"+key, rand.Text()
	for deadline := time.Now().Add(attemptTimeout); ; time.Sleep(10 * time.Millisecond) {
		if won, err := l.client.SetNX(ctx, name, token, lease).Result(); err != nil {
			return err
		} else if won {
			break
		} else if time.Now().After(deadline) {
			return errors.New("the key is still locked")
		}
	}
	released := make(chan struct{})
	go func() {
		for {
			select {
			case <-released:
				return
			case <-time.After(lease / 3):
				expireOwn.Run(ctx, l.client, []string{name}, token, lease.Milliseconds())
			}
		}
	}()
	release := func() error {
		close(released)
		return expireOwn.Run(ctx, l.client, []string{name}, token, 0).Err()
	}
	// An expired lock can be won again in this process, whose first holder is then waited for.
	for {
		if _, taken := l.held.LoadOrStore(key, release); !taken {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (l *redisLock) Unlock(key string) error {
	release, _ := l.held.LoadAndDelete(key)
	return release.(func() error)()
}
