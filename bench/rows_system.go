package main

import (
	"bytes"
	"context"
	"os"
)

var withAll = []string{"evloop", "libuv", "node", "stdlib"}

var systemRows = []row{
	fileRow("system/stat", "stat, one at a time", "stat flight=1", 2),
	fileRow("system/stat-64", "stat, 64 in flight", "stat flight=64", 1.5),
	fileRow("system/read", "4 KiB file read, one at a time", "read flight=1", 2),
	fileRow("system/read-64", "4 KiB file read, 64 in flight", "read flight=64", 1.5),
	{
		// The CPU time includes the receiver's, which is the same code for both.
		name: "system/sendfile", title: "send a 1 GiB file",
		method: alone, job: "sendfile mib=1024", quick: "mib=8", contenders: withStdlib,
		metrics: []metric{byteRate, {"cpu", "CPU per MiB", duration}}, targets: []target{beat(0.9, "stdlib")},
	},
	{
		name: "system/channel", title: "channel to loop, against a bare receive",
		method: alone, job: "channel capacity=1024", contenders: withStdlib,
		metrics: timed, targets: []target{beat(0.333, "stdlib")},
	},
	{
		name: "system/channel-unbuffered", title: "unbuffered channel to loop, against a bare receive",
		method: alone, job: "channel capacity=0", contenders: withStdlib,
		metrics: timed, targets: []target{beat(0.333, "stdlib")},
	},
}

// fileRow has plain Go make its calls directly, so that it shows what they cost without a pool.
func fileRow(name, title, job string, ratio float64) row {
	return row{
		name: name, title: title,
		method: withDataFile, job: job + " size=4096", contenders: withAll,
		metrics: timed, targets: []target{beat(ratio, "libuv")},
	}
}

// withDataFile is alone for a workload that needs build/data.
func withDataFile(ctx context.Context, t *trial) (sample, error) {
	if err := os.WriteFile("build/data", bytes.Repeat([]byte{'x'}, 4096), 0o600); err != nil {
		return nil, err
	}
	return alone(ctx, t)
}
