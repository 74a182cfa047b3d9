package main

import (
	"bytes"
	"fmt"
	"math"
)

const panelTop, panelWidth, panelHeight = 40.0, 350.0, 270.0

type panel struct {
	title  string
	left   float64
	ticks  []float64
	value  func(result) float64
	height func(float64) float64 // 0 at the bottom and 1 at the top
}

var panels = []panel{
	{"Writes tried", 60, []float64{0, 500, 1000, 1500, 2000, 2500},
		func(r result) float64 { return r.writes }, func(v float64) float64 { return v / 2500 }},
	{"Seconds until all have finished (log scale)", 490, []float64{0.01, 0.1, 1, 10, 100},
		func(r result) float64 { return r.millis / 1000 }, func(v float64) float64 { return (math.Log10(v) + 2) / 4 }},
}

// plot draws results[strategy][crowd] as SVG.
func plot(crowds []int, results [][]result) []byte {
	var b bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	line(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 870 400" width="870" height="400" font-family="sans-serif" font-size="12" fill="#222" role="img">`)
	line(`<title>Work and time under contention, by kind of backoff</title>`)
	line(`<rect width="870" height="400" fill="#fff"/>`)
	for _, p := range panels {
		x := func(clients int) float64 { return p.left + panelWidth*float64(clients)/100 }
		y := func(v float64) float64 { return panelTop + panelHeight*(1-p.height(v)) }
		line(`<text x="%g" y="24" font-size="14" font-weight="bold">%s</text>`, p.left, p.title)
		for _, tick := range p.ticks {
			line(`<path d="M%g %.1fh%g" stroke="#ddd"/>`, p.left, y(tick), panelWidth)
			line(`<text x="%g" y="%.1f" text-anchor="end">%g</text>`, p.left-8, y(tick)+4, tick)
		}
		for clients := 0; clients <= 100; clients += 20 {
			line(`<text x="%g" y="%g" text-anchor="middle">%d</text>`, x(clients), panelTop+panelHeight+18, clients)
		}
		line(`<text x="%g" y="%g" text-anchor="middle">clients updating one row</text>`, x(50), panelTop+panelHeight+38)
		for i, s := range strategies {
			var points []byte
			for j, clients := range crowds {
				points = fmt.Appendf(points, " %.1f,%.1f", x(clients), y(p.value(results[i][j])))
			}
			line(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, points[1:], s.colour)
		}
	}
	left := 60
	for _, s := range strategies {
		line(`<path d="M%d 378h20" stroke="%s" stroke-width="3"/><text x="%d" y="382">%s</text>`, left, s.colour, left+26, s.name)
		left += 52 + 6*len(s.name)
	}
	line(`</svg>`)
	return b.Bytes()
}
