//go:build (linux || darwin) && !portable

package testos

// Portable says whether the build has the portable back end.
const Portable = false
