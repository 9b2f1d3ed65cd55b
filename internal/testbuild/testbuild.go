// Package testbuild tells tests how their binary was built.
package testbuild

import (
	"runtime/debug"
	"slices"
	"strings"
)

// With reports whether the binary was built with a flag whose value contains part.
func With(flag, part string) bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == flag && strings.Contains(s.Value, part)
	})
}
