package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
)

const (
	plotWidth, plotLeft, plotRight = 900, 380, 820
	lineHeight                     = 24

	blue, orange, grey, ink = "#1f6fb2", "#c8551b", "#7a828c", "#1c2128"
)

// A chart is a stack of labelled lines over a logarithmic axis.
type chart struct {
	body      bytes.Buffer
	y         int
	low, high float64
}

func (c *chart) x(v float64) float64 {
	return plotLeft + (plotRight-plotLeft)*math.Log(v/c.low)/math.Log(c.high/c.low)
}

func (c *chart) text(x float64, y int, attributes, s string) {
	fmt.Fprintf(&c.body, "<text x=\"%.0f\" y=\"%d\" %s>%s</text>\n", x, y+4, attributes, html.EscapeString(s))
}

func (c *chart) line(from, to float64, top, bottom int, color string, width int) {
	fmt.Fprintf(&c.body, "<path d=\"M%.1f %dL%.1f %d\" stroke=\"%s\" stroke-width=\"%d\"/>\n", c.x(from), top, c.x(to), bottom, color, width)
}

// panel starts n lines whose axis holds every one of values.
func (c *chart) panel(title, legend string, n int, values []float64, label func(float64) string) {
	c.low, c.high = slices.Min(values)/1.15, slices.Max(values)*1.15
	c.text(12, c.y+20, `font-weight="bold" font-size="14"`, title)
	c.text(12, c.y+40, `fill="`+grey+`"`, legend)
	c.y += 70
	steps := []float64{1, 2, 5}
	if c.high/c.low < 8 {
		steps = []float64{1, 1.5, 2, 3, 5, 7}
	} else if c.high/c.low > 300 {
		steps = []float64{1}
	}
	for power := math.Floor(math.Log10(c.low)); power < math.Log10(c.high); power++ {
		for _, step := range steps {
			if v := step * math.Pow(10, power); v >= c.low && v <= c.high {
				c.line(v, v, c.y+10, c.y+n*lineHeight+12, "#e1e4e8", 1)
				c.text(c.x(v), c.y, `text-anchor="middle" fill="`+grey+`"`, label(v))
			}
		}
	}
}

// entry draws the next line: a bar from low to high, with a dot.
func (c *chart) entry(label string, dot, low, high float64, color, note string) {
	c.y += lineHeight
	c.text(plotLeft-10, c.y, `text-anchor="end"`, label)
	c.line(low, high, c.y, c.y, color, 2)
	fmt.Fprintf(&c.body, "<circle cx=\"%.1f\" cy=\"%d\" r=\"4.5\" fill=\"%s\"/>\n", c.x(dot), c.y, color)
	c.text(plotRight+10, c.y, `fill="`+color+`"`, note)
}

func (c *chart) svg() []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="%s">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, plotWidth, c.y, ink, c.body.Bytes())
}

func ratioPlot(all []row) []byte {
	var c chart
	for _, byLatency := range []bool{false, true} {
		rows := slices.DeleteFunc(slices.Clone(all), func(r row) bool { return r.byLatency() != byLatency })
		if len(rows) == 0 {
			continue
		}
		values := []float64{1}
		for _, r := range rows {
			values = append(values, r.ratios()...)
			if r.target != 0 {
				values = append(values, r.target)
			}
		}
		title := "Throughput with 64 callers, as a multiple of the baseline's (more is better)"
		if byLatency {
			title = "Median latency with one caller, as a multiple of the baseline's (less is better)"
		}
		c.panel(title, "Dot: median round. Bar: range. Black mark: target. Blue: met. Orange: missed. Grey: no target.",
			len(rows), values, func(v float64) string { return fmt.Sprintf("%.3gx", v) })
		for _, r := range rows {
			ratios, color := r.ratios(), grey
			if r.target != 0 {
				c.line(r.target, r.target, c.y+lineHeight-8, c.y+lineHeight+8, ink, 2)
				if color = orange; r.meets(median(ratios)) {
					color = blue
				}
			}
			c.entry(r.title, median(ratios), slices.Min(ratios), slices.Max(ratios), color, fmt.Sprintf("%.2fx", median(ratios)))
		}
		c.y += lineHeight
	}
	return c.svg()
}

func latencyPlot(rows []row) []byte {
	sides := sidesOf(rows)
	var values []float64
	for _, s := range sides {
		values = append(values, median(column(s.samples, func(m sample) float64 { return m.p50 })),
			median(column(s.samples, func(m sample) float64 { return m.p99 })))
	}
	var c chart
	c.panel("Latency of each side (less is better)", "Dot: p50. The bar ends at p99. Blue: Onceward. A name that ends in -1 has one caller, and the others 64.",
		len(sides), values, func(v float64) string { return fmt.Sprintf("%.3g ms", v/1000) })
	for i, s := range sides {
		color := grey
		if slices.ContainsFunc(rows, func(r row) bool { return r.subject == s && !r.peer }) {
			color = blue
		}
		p50, p99 := values[2*i], values[2*i+1]
		c.entry(s.name, p50, p50, p99, color, fmt.Sprintf("%.3g ms", p50/1000))
	}
	c.y += lineHeight
	return c.svg()
}
