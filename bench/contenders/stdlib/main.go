// Command stdlib runs the benchmarks on Go's standard library: time, channels, net and crypto/tls.
package main

import "github.com/evloop/evloop/bench/internal/work"

func main() { work.Main() }
