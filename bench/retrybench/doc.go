// Package retrybench compares the cost of package retry with that of other retry libraries.
//
//	go test -run '^$' -bench . -count 10 ./retrybench
package retrybench
