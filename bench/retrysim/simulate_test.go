package main

import (
	"encoding/xml"
	"math"
	"testing"
)

// The figures are those of the simulation behind AWS's "Exponential Backoff And Jitter".
func TestReproducesThePublishedModel(t *testing.T) {
	published := map[string]result{
		"no backoff":          {2021, 2418},
		"no jitter":           {63802, 1859},
		"equal jitter":        {6638, 811},
		"full jitter":         {4794, 795},
		"decorrelated jitter": {4567, 1001},
	}
	for _, s := range strategies {
		want, ok := published[s.name]
		if !ok {
			continue
		}
		delete(published, s.name)
		// The jitter is not seeded. Over this many runs, 10% is many standard errors.
		got := mean(s.backoff, 100, 300)
		t.Logf("%s: %.0f, published %.0f", s.name, got, want)
		if math.Abs(got.millis/want.millis-1) > 0.1 || math.Abs(got.writes/want.writes-1) > 0.1 {
			t.Errorf("%s is off by more than 10%%", s.name)
		}
	}
	if len(published) != 0 {
		t.Errorf("not simulated: %v", published)
	}
}

func TestPlotHasALinePerStrategyAndPanel(t *testing.T) {
	var results [][]result
	for _, s := range strategies {
		results = append(results, []result{mean(s.backoff, 1, 1), mean(s.backoff, 10, 1)})
	}
	var svg struct {
		Lines []struct{} `xml:"polyline"`
	}
	if err := xml.Unmarshal(plot([]int{1, 10}, results), &svg); err != nil || len(svg.Lines) != len(strategies)*len(panels) {
		t.Errorf("%d lines, %v", len(svg.Lines), err)
	}
}
