package main

import (
	"cmp"
	"slices"
)

// A sheet shows rows that compare evloop with itself, one line each. Their contenders are its columns,
// and each column after the first also has its cost as a multiple of the first's.
type sheet struct {
	title   string
	columns []string
	// alarm is the multiple above which a line is marked, or zero for none.
	alarm float64
}

// sheetsOf lists the sheets on which any of rows has a result.
func sheetsOf(rows []row, all results) []*sheet {
	var sheets []*sheet
	for _, r := range rows {
		if _, measured := all[r.name]; measured && r.sheet != nil && !slices.Contains(sheets, r.sheet) {
			sheets = append(sheets, r.sheet)
		}
	}
	return sheets
}

// table puts the line with the largest multiple first.
func (s *sheet) table(rows []row, all results) table {
	type line struct {
		cells []string
		worst float64
	}
	var lines []line
	for _, r := range rows {
		if got, measured := all[r.name]; measured && r.sheet == s {
			cells, worst := s.line(r, got)
			lines = append(lines, line{cells, worst})
		}
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(b.worst, a.worst) })
	t := table{slices.Concat([]string{"Row", "Workload"}, s.columns)}
	for _, l := range lines {
		t = append(t, l.cells)
	}
	return t
}

// line returns a row's cells and the largest multiple among them.
func (s *sheet) line(r row, got rowResult) (cells []string, worst float64) {
	m := r.metrics[0]
	base, _ := got.median(r.contenders[0], m.key)
	cells = []string{r.name, r.title}
	for i, contender := range r.contenders {
		cost, measured := got.median(contender, m.key)
		cell := m.format(cost)
		switch {
		case !measured:
			cell = "-"
		case i > 0 && base > 0:
			cell += " (" + times(cost/base) + ")"
			if worst = max(worst, cost/base); s.alarm > 0 && cost/base > s.alarm {
				cell += " GROWS"
			}
		}
		cells = append(cells, cell)
	}
	return cells, worst
}
