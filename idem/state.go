package idem

// State is where a key stands.
type State string

// The states of a key.
const (
	Absent    State = "absent"    // not seen, released or expired
	Running   State = "running"   // someone holds a lease and renews it
	Succeeded State = "succeeded" // it took effect
	Rejected  State = "rejected"  // it had no effect, and never will
	Void      State = "void"      // it was closed before it ran
	Unknown   State = "unknown"   // it may have taken effect
)

// open reports whether the state still waits for an outcome.
func (s State) open() bool { return s == Running || s == Unknown }
