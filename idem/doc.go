// Package idem runs an operation once per key, however often it is asked for.
//
// A [Guard] keeps one record per operation name and [Key] in a [Store]. An [Op] claims its key before
// it runs, renews a lease while it runs, and records how it ended. A duplicate gets what the record
// says:
//
//	absent     it runs
//	running    it waits for the result, then gets ErrRunning
//	succeeded  the stored result
//	rejected   the stored error
//	void       ErrVoid
//	unknown    ErrUnknown, unless the Op says how to recover
//
// Run says what happened through package outcome. An error marked NotApplied frees the key, and one
// marked Rejected is stored. Any other error, a panic or a crash leaves the key unknown, and by default
// it stays so until its holder or an operator settles it. [Resolve], [Rerun] and [Resume] recover
// instead.
//
// An Op is one effect. Use a [Step] for each of several, a business key ([Op.Business]) for a thing
// that only one claimant may have, and [Guard.Lock] for work that is guarded but not remembered.
package idem
