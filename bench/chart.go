package main

import (
	"fmt"
	"image/color"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// drawChart plots each ratio beside its target. The scale is logarithmic, so that half as fast and
// twice as fast lie equally far from 1x.
func drawChart(path string, verdicts []verdict) error {
	p := plot.New()
	p.X.Label.Text = "the peer's cost over evloop's (right of 1x, evloop is ahead)"
	p.X.Scale = plot.LogScale{}
	p.Legend.Top = true
	p.Y.Tick.Length, p.Y.Width = 0, 0

	var names []string
	var met, missed, unclear, targets plotter.XYs
	low, high := 1.0, 1.0
	for _, v := range slices.Backward(verdicts) {
		if v.ratio <= 0 {
			continue
		}
		y := float64(len(names))
		names = append(names, fmt.Sprintf("%s / %s: %s", v.title, v.peer, times(v.ratio)))
		targets = append(targets, plotter.XY{X: v.want, Y: y})
		switch {
		case v.unclear:
			unclear = append(unclear, plotter.XY{X: v.ratio, Y: y})
		case v.met:
			met = append(met, plotter.XY{X: v.ratio, Y: y})
		default:
			missed = append(missed, plotter.XY{X: v.ratio, Y: y})
		}
		low, high = min(low, v.ratio, v.want), max(high, v.ratio, v.want)
	}
	p.NominalY(names...)
	var ticks plot.ConstantTicks
	for _, x := range []float64{0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000} {
		ticks = append(ticks, plot.Tick{Value: x, Label: fmt.Sprintf("%gx", x)})
	}
	p.X.Tick.Marker = ticks

	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 235}
	top := float64(len(names)) + 3 // room for the legend
	even, err := plotter.NewLine(plotter.XYs{{X: 1, Y: -1}, {X: 1, Y: top}})
	if err != nil {
		return err
	}
	p.Add(grid, even)
	for _, series := range []struct {
		name   string
		points plotter.XYs
		style  draw.GlyphStyle
	}{
		{"target", targets, draw.GlyphStyle{Color: color.Black, Radius: 5, Shape: draw.RingGlyph{}}},
		{"met", met, draw.GlyphStyle{Color: color.RGBA{G: 114, B: 178, A: 255}, Radius: 3.5, Shape: draw.CircleGlyph{}}},
		{"too close to call", unclear, draw.GlyphStyle{Color: color.Gray{Y: 110}, Radius: 3, Shape: draw.BoxGlyph{}}},
		{"missed", missed, draw.GlyphStyle{Color: color.RGBA{R: 213, G: 94, A: 255}, Radius: 4, Shape: draw.PyramidGlyph{}}},
	} {
		dots, err := plotter.NewScatter(series.points)
		if err != nil {
			return err
		}
		dots.GlyphStyle = series.style
		p.Add(dots)
		p.Legend.Add(series.name, dots)
	}
	p.X.Min, p.X.Max = low/1.3, high*1.3
	canvas, err := p.WriterTo(11*vg.Inch, vg.Points(60+14*top), "svg")
	if err != nil {
		return err
	}
	var svg strings.Builder
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// The labels are placed for one font's widths. Where it is missing, Times has the same.
	const font = "font-family:Liberation Serif"
	return os.WriteFile(path, []byte(strings.ReplaceAll(svg.String(), font, font+",Times New Roman,Times,serif")), 0o644)
}
