package main

var instrumentSheet = &sheet{
	title:   "Time for each operation with one instrument on",
	columns: []string{"none", "Stats read", "MeasureLag", "Watchdog", "Tracer hooks", "Regions", "Regions, recording"},
}

var diagnosticRows = []row{
	instrumentRow("tick", "empty tick", alone, "tick"),
	instrumentRow("immediates", "chain of immediates", alone, "immediates"),
	instrumentRow("job", "one job there and back", alone, "jobs flight=1"),
	instrumentRow("echo", "64 B echo, 100 connections", served, "echo conns=100 size=64"),
	{
		name: "diagnostics/stats", title: "a Stats call",
		method: alone, job: "batch op=stats n=100", contenders: []string{"evloop", "evloop+lag"},
		metrics: timed,
	},
	{
		// Compute has min(pool, procs-1) slots and Submit has the pool's size, by default 4.
		name: "diagnostics/sizing", title: "loop lag against the time for eight pbkdf2 jobs, by GOMAXPROCS and pool size",
		method: alone, job: "lag jobs=8 iterations=400000", quick: "iterations=10000",
		contenders: []string{
			"evloop+procs=1", "evloop+procs=2", "evloop+procs=3", "evloop+procs=5",
			"evloop+procs=5+pool=1", "evloop+procs=5+pool=2", "evloop+procs=9+pool=8",
			"evloop+procs=2+submit", "evloop+procs=5+submit",
		},
		ours: "evloop+procs=2", metrics: lagMetrics,
	},
}

func instrumentRow(name, title string, m method, job string) row {
	return row{
		name: "diagnostics/" + name, title: title, method: m, job: job,
		contenders: []string{"evloop", "evloop+stats", "evloop+lag", "evloop+watchdog", "evloop+hooks", "evloop+regions", "evloop+regions+record"},
		metrics:    []metric{timeEach}, sheet: instrumentSheet,
	}
}
