//go:build !linux

package main

import (
	"errors"
	"syscall"
)

// Elsewhere only -list and -docs work.
var errNeedsLinux = errors.New("measuring needs Linux, for epoll and for pinning to cores")

func usableCores() ([]int, error)      { return nil, errNeedsLinux }
func kernelUsage(int) (sample, error)  { return nil, errNeedsLinux }
func diesWithUs() *syscall.SysProcAttr { return nil }
func processorName() string            { return "" }
