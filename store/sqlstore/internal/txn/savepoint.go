package txn

import (
	"strconv"
	"sync/atomic"
)

var savepoints atomic.Uint64

// Savepoint returns a new name. MySQL forgets an outer savepoint when an inner one has its name.
func Savepoint() string { return "onceward_" + strconv.FormatUint(savepoints.Add(1), 10) }
