package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/testing/testnet"
	"github.com/onceward/onceward/internal/testing/testserver"
	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/store/redisstore"
)

func claim(v idem.Version) idem.Write {
	return idem.Write{Version: v, State: idem.Running, Data: []byte("claim")}
}

// holds checks that a call ended with the given version in place.
func holds(t *testing.T, want idem.Version) func(idem.Snapshot, error) idem.Snapshot {
	return func(snap idem.Snapshot, err error) idem.Snapshot {
		t.Helper()
		if err != nil || snap.Version != want {
			t.Fatalf("got version %d, %v; want %d", snap.Version, err, want)
		}
		return snap
	}
}

func eventually(t *testing.T, f func() (idem.Snapshot, error)) (snap idem.Snapshot, err error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline) && !t.Failed(); time.Sleep(10 * time.Millisecond) {
		if snap, err = f(); err == nil {
			break
		}
	}
	return snap, err
}

func TestClientThatResends(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.Redis(t, testserver.Volatile())
	proxy := testnet.New(t, server.Addr)
	store := open(t, connect(t, at(proxy.Addr)), redisstore.Options{})
	for want, write := range []func(id string) (idem.Snapshot, error){
		func(id string) (idem.Snapshot, error) { return store.Delete(ctx, id, 9) },
		func(id string) (idem.Snapshot, error) { return store.Swap(ctx, id, 9, claim(1)) },
		func(id string) (idem.Snapshot, error) { return store.Insert(ctx, id+"new", claim(2)) },
	} {
		id := fmt.Sprint(want)
		holds(t, 9)(store.Insert(ctx, id, claim(9)))
		fired := proxy.Nth(1, testnet.ReplyTo("evalsha"), testnet.Cut)
		if holds(t, idem.Version(want))(write(id)); !fired() {
			t.Fatal("no reply was lost")
		}
	}

	// The write lands, its reply is lost, and the resend cannot connect.
	proxy.SetRule(func(c testnet.Chunk) testnet.Action {
		if testnet.ReplyTo("landed")(c) { // not one to the store's own checks of the server
			proxy.Refuse()
		}
		return testnet.Pass
	})
	if _, err := store.Insert(ctx, "landed", claim(3)); outcome.Of(err) != outcome.Unknown {
		t.Errorf("got %v, %v; want an unknown outcome", outcome.Of(err), err)
	}
	holds(t, 3)(open(t, connect(t, at(server.Addr)), redisstore.Options{}).Get(ctx, "landed"))
}

func TestClientThatNeverTimesOut(t *testing.T) {
	t.Parallel()
	proxy := testnet.New(t, testserver.Redis(t, testserver.Volatile()).Addr)
	opts := at(proxy.Addr)
	opts.ReadTimeout = -1
	client := connect(t, opts)
	store := open(t, client, redisstore.Options{})

	// Calls stuck on dead connections hold up neither other calls nor their own callers.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var stuck sync.WaitGroup
	for range 3 {
		fired := proxy.Nth(1, testnet.ReplyTo("evalsha"), testnet.Drop)
		stuck.Go(func() {
			if _, err := store.Insert(ctx, "stuck", claim(1)); !errors.Is(err, context.Canceled) || outcome.Of(err) != outcome.Unknown {
				t.Errorf("got %v; want a cancellation of unknown outcome", err)
			}
		})
		for !fired() {
			time.Sleep(time.Millisecond)
		}
	}
	holds(t, 1)(store.Get(t.Context(), "stuck"))
	cancel()
	stuck.Wait()

	proxy.Partition()
	for name, call := range map[string]func(context.Context) error{
		"List": func(ctx context.Context) error { _, err := store.List(ctx, idem.Query{}); return err },
		"New": func(ctx context.Context) error {
			_, err := redisstore.New(ctx, client, redisstore.Options{})
			return err
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", name, err)
		}
		cancel()
	}
}

// A lone call is sent by its own caller only where the client would let it go in time.
func TestGuardGivesUpOnASilentServerWhateverTheClient(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, testserver.Volatile())
	for name, c := range map[string]struct {
		obeysContext bool
		readTimeout  time.Duration
		cancelled    bool
	}{
		"obeys deadlines":           {obeysContext: true, readTimeout: -1},
		"ignores its context":       {readTimeout: -1},
		"sets no deadlines":         {obeysContext: true, readTimeout: -2},
		"the caller leaves earlier": {obeysContext: true, readTimeout: -1, cancelled: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testnet.New(t, server.Addr)
			opts := at(proxy.Addr)
			opts.ContextTimeoutEnabled, opts.ReadTimeout = c.obeysContext, c.readTimeout
			store := open(t, connect(t, opts), redisstore.Options{})
			ctx, limit := context.Background(), 50*time.Millisecond
			if c.cancelled {
				var cancel func()
				ctx, cancel = context.WithCancel(ctx)
				defer time.AfterFunc(limit, cancel).Stop()
				limit = time.Hour
			}
			proxy.Partition()
			_, err := idem.New(store, idem.Options{StoreTimeout: limit, Logger: quiet}).Status(ctx, "op", idem.NewKey("k"))
			if !errors.Is(err, idem.ErrStore) {
				t.Errorf("got %v; want ErrStore", err)
			}
		})
	}
}

func TestCrashKeepsRecordsButNotTheScript(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.Redis(t)
	store := open(t, connect(t, at(server.Addr)), redisstore.Options{Strict: true})
	before := holds(t, 1)(store.Insert(ctx, "k", claim(1)))
	server.Restart()
	if after := holds(t, 1)(store.Insert(ctx, "k", claim(2))); !after.Written.Equal(before.Written) {
		t.Errorf("Written was %v, and is %v", before.Written, after.Written)
	}
	if page, err := store.List(ctx, idem.Query{State: idem.Running}); len(page.Entries) != 1 {
		t.Errorf("the index has %v, %v", page, err)
	}
}

func TestNothingIsReportedThatReplicasLack(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.Redis(t, testserver.Volatile(), testserver.Replicas(1))
	// Each has its own connections, whose last writes the replica does have.
	var stores []*redisstore.Store
	for range 4 {
		client := connect(t, at(server.Addr))
		holds(t, 0)(eventually(t, func() (idem.Snapshot, error) {
			store, err := redisstore.New(ctx, client, redisstore.Options{Replicas: 1, ReplicaTimeout: 200 * time.Millisecond, Logger: quiet})
			if err == nil {
				stores = append(stores, store)
			}
			return idem.Snapshot{}, err
		}))
	}
	server.Nodes[1].Pause()
	_, claimErr := stores[0].Insert(ctx, "k", claim(1))
	_, repeatErr := stores[1].Insert(ctx, "k", claim(1))
	_, replayErr := stores[2].Insert(ctx, "k", claim(2))
	_, getErr := stores[3].Get(ctx, "k")
	for what, err := range map[string]error{"claim": claimErr, "repeat": repeatErr, "replay": replayErr, "read": getErr} {
		if err == nil || !strings.Contains(err.Error(), "0 of 1 replicas") {
			t.Errorf("the %s got %v", what, err)
		}
	}
	if outcome.Of(claimErr) != outcome.Unknown {
		t.Error("a claim that the master holds was called not applied")
	}
	server.Nodes[1].Resume()
	holds(t, 1)(eventually(t, func() (idem.Snapshot, error) { return stores[2].Insert(ctx, "k", claim(2)) }))
}

func TestFailoverKeepsWhatWasConfirmed(t *testing.T) {
	t.Parallel()
	for _, kind := range []testserver.Kind{testserver.KindRedisSentinel, testserver.KindRedisCluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			ctx, server := t.Context(), testserver.New(t, kind, testserver.Volatile(), testserver.Replicas(2))
			opts := at(server.Addr)
			if opts.IsClusterMode = kind == testserver.KindRedisCluster; !opts.IsClusterMode {
				opts.MasterName = testserver.SentinelMaster
			}
			store := open(t, connect(t, opts), redisstore.Options{Replicas: 1, ReplicaTimeout: 2 * time.Second})

			// The master dies in the midst of writes.
			var confirmed sync.Map
			var count atomic.Int32
			writing, stop := context.WithCancel(ctx)
			var writers sync.WaitGroup
			for w := range 8 {
				writers.Go(func() {
					for n := 0; writing.Err() == nil; n++ {
						if _, err := store.Insert(writing, fmt.Sprint(w, "/", n), claim(1)); err == nil {
							confirmed.Store(fmt.Sprint(w, "/", n), true)
							count.Add(1)
						}
					}
				})
			}
			for deadline := time.Now().Add(time.Minute); count.Load() < 200 && time.Now().Before(deadline); {
				time.Sleep(time.Millisecond)
			}
			server.Nodes[0].Kill()
			stop()
			if writers.Wait(); count.Load() < 200 {
				t.Fatalf("only %d writes were confirmed", count.Load())
			}
			for id := range confirmed.Range {
				holds(t, 1)(eventually(t, func() (idem.Snapshot, error) { return store.Insert(ctx, id.(string), claim(2)) }))
			}
		})
	}
}

func TestSlotMigration(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.RedisCluster(t, testserver.Volatile())
	opts := at(server.Addr)
	opts.IsClusterMode = true
	store := open(t, connect(t, opts), redisstore.Options{})
	from, to := connect(t, at(server.Nodes[0].Addr)), connect(t, at(server.Nodes[1].Addr))
	var id string
	for n := 0; from.DBSize(ctx).Val() == 0; n++ {
		id = fmt.Sprint(n)
		holds(t, 1)(store.Insert(ctx, id, claim(1)))
	}
	before, of, err := store.Shards(ctx, "mark")
	if err != nil || len(before) != 3 {
		t.Fatalf("the shards are %v, %v", before, err)
	}
	keys := from.Keys(ctx, "*").Val() // the record and its index
	slot, fromID, toID := from.ClusterKeySlot(ctx, keys[0]).Val(), from.ClusterMyID(ctx).Val(), to.ClusterMyID(ctx).Val()
	host, port, _ := strings.Cut(server.Nodes[1].Addr, ":")
	for i, step := range []func() error{
		func() error { return to.Do(ctx, "cluster", "setslot", slot, "importing", fromID).Err() },
		func() error { return from.Do(ctx, "cluster", "setslot", slot, "migrating", toID).Err() },
		func() error { return from.Migrate(ctx, host, port, keys[0], 0, time.Minute).Err() },
		func() error { return from.Migrate(ctx, host, port, keys[1], 0, time.Minute).Err() },
		func() error { return to.Do(ctx, "cluster", "setslot", slot, "node", toID).Err() },
		func() error { return from.Do(ctx, "cluster", "setslot", slot, "node", toID).Err() },
	} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
		// Halfway, a call may fail. It may never find the key free.
		if snap, err := store.Insert(ctx, id, claim(2)); err == nil && snap.Version != 1 {
			t.Fatalf("after step %d the key was claimed again", i)
		}
	}
	holds(t, 1)(store.Insert(ctx, id, claim(2)))

	// The two shards whose keys changed have new ids, and the third keeps its own.
	var after []string
	holds(t, 0)(eventually(t, func() (_ idem.Snapshot, err error) {
		if after, _, err = store.Shards(ctx, "mark"); err == nil && slices.Contains(after, before[of(id)]) {
			err = errors.New("the shard that gave up keys has kept its id")
		}
		return idem.Snapshot{}, err
	}))
	if kept := slices.DeleteFunc(slices.Clone(before), func(id string) bool { return !slices.Contains(after, id) }); len(kept) != 1 {
		t.Errorf("the shards were %v, and are %v", before, after)
	}
}

func TestFullServerStillReplays(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), connect(t, at(testserver.Redis(t, testserver.Volatile()).Addr))
	store := open(t, client, redisstore.Options{})
	holds(t, 1)(store.Insert(ctx, "old", claim(1)))
	client.ConfigSet(ctx, "maxmemory", "1")
	holds(t, 1)(store.Insert(ctx, "old", claim(2)))
	if _, err := store.Insert(ctx, "new", claim(3)); err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("got %v; want OOM", err)
	}
	holds(t, 0)(store.Get(ctx, "new"))
}
