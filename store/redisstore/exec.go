package redisstore

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed script.lua
var scriptSource string

var scriptHash any = redis.NewScript(scriptSource).Hash()

const maxRounds = 5

// exec sets the reply or the error of each call. It sends again only what Redis refused to run.
func (s *Store) exec(ctx context.Context, node *redis.Client, calls []*call) {
	withSource := false
	for round := 1; len(calls) > 0 && round <= maxRounds; round++ {
		s.roundTrip(ctx, node, calls, withSource)
		var again []*call
		for _, c := range calls {
			switch {
			case c.err == nil:
				continue
			case redis.HasErrorPrefix(c.err, "NOSCRIPT"): // after a restart, a failover or SCRIPT FLUSH
				withSource = true
			case redis.HasErrorPrefix(c.err, "CROSSSLOT"): // a cluster behind one address
				s.slotted.Store(true)
			case s.cluster != nil:
				// The slot may have moved. The caller's repeat will find its new master.
				s.cluster.ReloadState(ctx)
				continue
			default:
				continue
			}
			again = append(again, c)
		}
		calls = again
	}
}

func (s *Store) roundTrip(ctx context.Context, node *redis.Client, calls []*call, withSource bool) {
	groups := s.group(calls)
	if len(groups) == 1 && s.opts.Replicas == 0 {
		cmd := s.command(ctx, calls, withSource)
		_ = s.client.Process(ctx, cmd)
		deliver(calls, cmd, nil)
		return
	}

	// The cluster client follows redirections, but WAIT counts only on the connection that wrote.
	pipe := node.Pipeline()
	if s.opts.Replicas == 0 {
		pipe = s.client.Pipeline()
	}
	cmds := make([]*redis.Cmd, len(groups))
	for i, group := range groups {
		cmds[i] = s.command(ctx, group, withSource)
		_ = pipe.Process(ctx, cmds[i])
	}
	var wait *redis.Cmd
	if s.opts.Replicas > 0 {
		wait = pipe.Do(ctx, "wait", s.opts.Replicas, int64(s.opts.ReplicaTimeout/time.Millisecond))
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	unreplicated := s.confirm(wait)
	for i, group := range groups {
		deliver(group, cmds[i], unreplicated)
	}
}

// group splits calls into those that can share a script.
func (s *Store) group(calls []*call) (groups [][]*call) {
	if !s.slotted.Load() {
		return [][]*call{calls}
	}
	slices.SortStableFunc(calls, func(a, b *call) int { return a.bucket - b.bucket })
	for start, i := 0, 1; i <= len(calls); i++ {
		if i == len(calls) || calls[i].bucket != calls[start].bucket {
			groups, start = append(groups, calls[start:i]), i
		}
	}
	return groups
}

// command builds the script call. Reads go this way too, as a script always runs on a master.
func (s *Store) command(ctx context.Context, calls []*call, withSource bool) *redis.Cmd {
	args := append(make([]any, 0, 4+6*len(calls)), "evalsha", scriptHash, 2*len(calls))
	if withSource {
		args[0], args[1] = "eval", scriptSource
	}
	for _, c := range calls {
		args = append(args, c.key, s.keys.index[c.bucket])
	}
	for _, c := range calls {
		args = append(args, c.op, c.old, c.ttl, c.body)
	}
	if s.opts.Replicas > 0 {
		args = append(args, "sync")
	}
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

func (s *Store) confirm(wait *redis.Cmd) error {
	if wait == nil {
		return nil
	}
	n, err := wait.Int()
	if err == nil && n < s.opts.Replicas {
		return fmt.Errorf("%d of %d replicas confirmed within %v", n, s.opts.Replicas, s.opts.ReplicaTimeout)
	}
	return err
}

// deliver hands out a script's replies, unless the replicas may lack what they tell of.
func deliver(calls []*call, cmd *redis.Cmd, unreplicated error) {
	replies, err := cmd.Slice()
	if err == nil && len(replies) != 1+len(calls) {
		err = errors.New("the script's reply has the wrong length")
	}
	for i, c := range calls {
		if c.err = cmp.Or(err, unreplicated); c.err != nil {
			continue
		}
		c.now, _ = replies[0].(int64)
		c.reply = replies[1+i]
		if list, _ := c.reply.([]any); len(list) == 2 && list[0] == int64(0) {
			c.err = fmt.Errorf("%v", list[1])
		}
	}
}
