// Queue is a consumer of a Redis stream that pays out each message once, however often it is
// delivered. What is known of the payout decides whether the message is acknowledged, left for
// another delivery, or moved to the dead letters.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/redisstore"
)

type config struct {
	redisURL, bankURL string
	redeliver, lease  time.Duration
	deliveries        int64
}

func main() {
	var c config
	flag.StringVar(&c.redisURL, "redis", "redis://127.0.0.1:6379", "the Redis that holds the stream and the keys")
	flag.StringVar(&c.bankURL, "bank", "", "the URL to POST each payout to; without one, payouts are only logged")
	flag.DurationVar(&c.redeliver, "redeliver", 30*time.Second, "how long an unacknowledged message waits for its next delivery")
	flag.DurationVar(&c.lease, "lease", 15*time.Second, "how long a silent consumer keeps a payout before it is unknown")
	flag.Int64Var(&c.deliveries, "deliveries", 5, "deliveries of a payout that the bank does not take, before giving up")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, c, slog.Default()); err != nil {
		fmt.Fprintln(os.Stderr, "queue:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, c config, log *slog.Logger) error {
	if c.redeliver < time.Millisecond || c.lease < time.Millisecond || c.deliveries < 1 {
		return errors.New("-redeliver and -lease must be at least 1ms, and -deliveries at least 1")
	}
	options, err := redis.ParseURL(c.redisURL)
	if err != nil {
		return errors.New("-redis: want a URL such as redis://127.0.0.1:6379")
	}
	client := redis.NewClient(options)
	defer client.Close()
	store, err := redisstore.New(ctx, client, redisstore.Options{Logger: log})
	if err != nil {
		return err
	}
	// A duplicate goes back to the queue, rather than hold up this consumer.
	guard := idem.New(store, idem.Options{Lease: c.lease, Wait: idem.NoWait, Logger: log})

	consumer := consumer{
		stream: stream{client: client, consumer: rand.Text(), redeliver: c.redeliver},
		pay: idem.Op[Payout, struct{}]{
			Guard: guard, Name: "payout", Run: bank{c.bankURL, log}.pay,
			Retention: 30 * 24 * time.Hour, // longer than a duplicate can wait in the queue
		},
		deliveries: c.deliveries,
		log:        log,
	}
	consumer.consume(ctx)

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return guard.Close(closing)
}
