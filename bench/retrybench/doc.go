// Package retrybench compares the cost of package retry with that of other retry libraries.
//
//	go test -run '^$' -bench . -benchtime 10000x -count 40 ./retrybench
package retrybench
