package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// usableCores lists the processors that this process may run on.
func usableCores() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	var cores []int
	for cpu := 0; len(cores) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cores = append(cores, cpu)
		}
	}
	return cores, nil
}

// diesWithUs keeps a server from outliving a harness that was killed.
func diesWithUs() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// kernelUsage returns a process's CPU time in nanoseconds and its resident heap and stacks in bytes.
func kernelUsage(pid int) (sample, error) {
	var cpu unix.Timespec
	// The clock's number is what clock_getcpuclockid computes. /proc counts only in hundredths of a second.
	if err := unix.ClockGettime(^int32(pid)<<3|2, &cpu); err != nil {
		return nil, fmt.Errorf("reading the server's CPU clock: %w", err)
	}
	field, err := procField(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Anonymous")
	if err != nil {
		return nil, err
	}
	kib, err := strconv.ParseFloat(strings.TrimSuffix(field, " kB"), 64)
	return sample{"cpu": float64(cpu.Nano()), "rss": kib * 1024}, err
}

// processorName is empty where the kernel does not give one.
func processorName() string {
	name, _ := procField("/proc/cpuinfo", "model name")
	return name
}

// procField returns the value of the first "name: value" line in a file.
func procField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}
