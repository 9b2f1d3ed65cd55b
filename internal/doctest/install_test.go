package doctest

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	dependency = "golang.org/x/sys"
	version    = "v0.0.1" // of the throwaway repository
)

// gitEnv keeps git from the user's configuration and from the network.
var gitEnv = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}

// release commits the checkout, as it is now, to a new repository, and returns that one's URL.
func release(t *testing.T) string {
	dir := t.TempDir()
	shell{t, dir, gitEnv}.run("git", "init", "--bare")
	sh := shell{t, inRoot(t, "."), append([]string{"GIT_DIR=" + dir, "GIT_WORK_TREE=."}, gitEnv...)}
	sh.run("git", "add", "--all")
	sh.run("git", "-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "-m", "Release")
	sh.run("git", "tag", version)
	return "file://" + dir
}

// dependencyProxy returns the URL of a module proxy that has the one dependency and nothing else.
func dependencyProxy(t *testing.T) string {
	dir := t.TempDir()
	shell{t: t}.run("go", "mod", "download", dependency)
	// go.mod's copy in the module cache lies beside the version's other files.
	mod := shell{t: t}.run("go", "list", "-m", "-f", "{{.GoMod}}", dependency)
	stem := strings.TrimSuffix(mod, ".mod\n")
	for _, ext := range []string{".mod", ".zip"} {
		writeFile(t, filepath.Join(dir, dependency, "@v", filepath.Base(stem)+ext), readFile(t, stem+ext))
	}
	writeFile(t, filepath.Join(dir, dependency, "@v", filepath.Base(stem)+".info"), `{"Version":"`+filepath.Base(stem)+`"}`)
	return "file://" + dir
}

// install makes a module with an empty module cache, gets evloop from where env says, and runs the README's program.
func install(t *testing.T, cache string, env ...string) {
	t.Helper()
	sh := shell{t, t.TempDir(), slices.Concat(gitEnv, []string{
		"GOENV=off", "GOWORK=off", "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=", "CGO_ENABLED=0",
		"GOFLAGS=-modcacherw -buildvcs=false", "GOMODCACHE=" + cache,
	}, env)}
	sh.run("go", "mod", "init", "hello")
	sh.run("go", "get", module+"@"+version)
	source, request, reply := readmeServer(t)
	writeFile(t, filepath.Join(sh.dir, "main.go"), source)
	sh.run("go", "build")
	checkReply(t, filepath.Join(sh.dir, "hello"), request, reply)

	info, err := buildinfo.ReadFile(filepath.Join(sh.dir, "hello"))
	must(t, err)
	var linked []string
	for _, dep := range info.Deps {
		linked = append(linked, dep.Path)
	}
	if want := []string{module, dependency}; !slices.Equal(linked, want) {
		t.Errorf("the program is built from %v, want %v", linked, want)
	}
}

func TestInstallFromGitAndFromAModuleZip(t *testing.T) {
	needSlow(t)
	proxy, cache := dependencyProxy(t), t.TempDir()
	install(t, cache, "GOPROXY="+proxy, "GONOPROXY="+module,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+release(t)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)

	// That cache now holds the zip that a public proxy would serve, in a proxy's layout.
	install(t, t.TempDir(), "GOPROXY=file://"+filepath.Join(cache, "cache", "download"), "GOVCS=*:off")
}
