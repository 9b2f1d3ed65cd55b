// Command evloop is evloop's side of the benchmarks, with default options unless a row asks for others.
package main

import "github.com/evloop/evloop/bench/internal/work"

func main() { work.Main() }
