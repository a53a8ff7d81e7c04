package main

import (
	"fmt"
	"html"
	"math"
)

// chart draws each ratio as a bar from 1, on a scale of doublings, with a tick at its target.
func chart(all []comparison) []byte {
	const (
		width, top, row = 960, 64, 24
		left, right     = 500.0, 900.0
		met, missed     = "#1a7f64", "#d9730d"
	)
	low, high := -1.0, 1.0
	for _, c := range all {
		low = min(low, math.Floor(math.Log2(c.Ratio)))
		high = max(high, math.Ceil(math.Log2(max(c.Ratio, c.Target))))
	}
	x := func(ratio float64) float64 { return left + (math.Log2(ratio)-low)/(high-low)*(right-left) }
	bottom := top + row*len(all)

	var svg []byte
	add := func(format string, args ...any) { svg = fmt.Appendf(svg, format+"\n", args...) }
	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">`, width, bottom+36)
	add(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	add(`<text x="16" y="28" font-size="16" font-weight="bold">streamhost against each baseline</text>`)
	add(`<text x="16" y="47" fill="#656d76">How many times better. Left of 1×, the baseline wins.</text>`)
	add(`<rect x="640" y="36" width="12" height="12" fill="%s"/><text x="658" y="47">met</text>`, met)
	add(`<rect x="704" y="36" width="12" height="12" fill="%s"/><text x="722" y="47">missed</text>`, missed)
	add(`<rect x="790" y="33" width="2" height="18"/><text x="799" y="47">target</text>`)
	for power := low; power <= high; power++ {
		ratio, stroke := math.Exp2(power), "#e4e7eb"
		if power == 0 {
			stroke = "#8c959f"
		}
		add(`<path d="M%.1f %dV%d" stroke="%s"/>`, x(ratio), top, bottom, stroke)
		add(`<text x="%.1f" y="%d" text-anchor="middle" fill="#656d76">%.3g×</text>`, x(ratio), bottom+18, ratio)
	}
	for i, c := range all {
		y, colour := top+row*i, met
		if c.Ratio < c.Target {
			colour = missed
		}
		from, to := min(x(1), x(c.Ratio)), max(x(1), x(c.Ratio))
		add(`<text x="16" y="%d">%s</text>`, y+16, html.EscapeString(c.Scenario))
		add(`<text x="310" y="%d" fill="#656d76">%s</text>`, y+16, html.EscapeString(c.Baseline))
		add(`<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, from, y+5, max(to-from, 1), colour)
		add(`<rect x="%.1f" y="%d" width="2" height="20"/>`, x(c.Target)-1, y+2)
		add(`<text x="%d" y="%d" text-anchor="end" font-weight="bold" fill="%s">%s×</text>`, width-12, y+16, colour, short(c.Ratio))
	}
	add(`</svg>`)
	return svg
}
