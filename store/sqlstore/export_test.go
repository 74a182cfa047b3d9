package sqlstore

import "context"

var ListQuery = (*Store).listQuery

// Sweep removes one batch of expired rows now.
func Sweep(ctx context.Context, s *Store) (int64, error) { return s.engine.sweep(ctx) }
