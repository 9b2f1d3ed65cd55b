// Command evloop is evloop's side of the benchmarks, with default options throughout.
package main

import "github.com/evloop/evloop/bench/internal/work"

func main() { work.Main() }
