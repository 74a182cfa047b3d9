//go:build linux

package main

import "testing"

func TestFlatSeesEachLeak(t *testing.T) {
	for leak := range len(names) + 1 {
		var history []sample
		for n := range 12 {
			s := sample{30 + float64(n%2), 80, 50, 12}
			if leak < len(names) {
				s[leak] *= float64(1 + n)
			}
			history = append(history, s)
		}
		if err := flat(history); (err != nil) != (leak < len(names)) {
			t.Errorf("leak %d: %v", leak, err)
		}
	}
}
