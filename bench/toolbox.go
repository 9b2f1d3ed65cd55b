package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// condaPackages are what the default prefix is made of. The load generator speaks TLS through OpenSSL.
var condaPackages = []string{"libuv=1.52", "nodejs=26", "openssl"}

// bunPackage is what npm installs for the peer Bun.
const bunPackage = "bun@1.5.0"

// A recipe makes a program ready and returns the command that runs it.
type recipe func(ctx context.Context, b *toolbox, name string) ([]string, error)

// recipes has the programs that are not simply a Go package in contenders/NAME.
var recipes = map[string]recipe{
	"gnet":            goProgram("./contenders/gnet", "-tags=poll_opt"),
	"portable":        goProgram("./contenders/evloop", "-tags=portable"),
	"kv":              goProgram("github.com/evloop/evloop/examples/kv"),
	"cluster":         goProgram("github.com/evloop/evloop/examples/cluster"),
	"epoll":           cProgram("contenders/epoll"),
	"libuv":           cProgram("contenders/libuv", "-luv"),
	"load":            cProgram("load", "-lssl", "-lcrypto"),
	"bun":             bunProgram,
	"node":            nodeProgram,
	"redis-server":    installed,
	"redis-benchmark": installed,
	"wrk":             installed,
}

// A toolbox builds each program once, when it is first wanted.
type toolbox struct {
	prefix   string // the conda prefix; empty until the default one is needed
	cores    []int
	machine  string
	commands map[string][]string
	earlier  string // the checkout of -beside

	halfLoadGap int // nanoseconds between requests; see atHalfLoad
}

func newToolbox(prefix string) (*toolbox, error) {
	cores, err := usableCores()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat("contenders"); err != nil {
		return nil, fmt.Errorf("run this in the bench directory: %w", err)
	}
	if prefix != "" {
		if prefix, err = filepath.Abs(prefix); err != nil {
			return nil, err
		}
		if err := checkPrefix(prefix); err != nil {
			return nil, fmt.Errorf("-peers must name a conda prefix with %s: %w", strings.Join(condaPackages, ", "), err)
		}
	}
	machine := fmt.Sprintf("%d cores of %s, %s/%s, %s",
		len(cores), cmp.Or(processorName(), "an unnamed processor"), runtime.GOOS, runtime.GOARCH, runtime.Version())
	return &toolbox{prefix: prefix, cores: cores, machine: machine, commands: map[string][]string{}}, os.MkdirAll("build", 0o750)
}

func (b *toolbox) command(ctx context.Context, name string) ([]string, error) {
	if argv, ok := b.commands[name]; ok {
		return argv, nil
	}
	prepare, ok := recipes[name]
	if !ok {
		prepare = goProgram("./contenders/" + name)
	}
	argv, err := prepare(ctx, b, name)
	if err == nil {
		b.commands[name] = argv
	}
	return argv, err
}

// earlierCommand is command for one of evloop's own programs, built in the checkout of -beside.
func (b *toolbox) earlierCommand(ctx context.Context, name string) ([]string, error) {
	binary, err := filepath.Abs("build/" + name + "-" + earlier)
	if argv, ok := b.commands[binary]; ok || err != nil {
		return argv, err
	}
	pkg := "./contenders/" + name
	if _, isExample := recipes[name]; isExample {
		pkg = "github.com/evloop/evloop/examples/" + name
	}
	b.commands[binary] = []string{binary}
	return b.commands[binary], runTool(ctx, []string{"go", "-C", filepath.Join(b.earlier, "bench"), "build", "-o", binary, pkg})
}

func goProgram(pkg string, flags ...string) recipe {
	return func(ctx context.Context, _ *toolbox, name string) ([]string, error) {
		return compile(ctx, name, []string{"go", "build"}, append(flags, pkg))
	}
}

// cProgram compiles every C file in dir, with libraries from the conda prefix.
func cProgram(dir string, libs ...string) recipe {
	return func(ctx context.Context, b *toolbox, name string) ([]string, error) {
		sources, err := filepath.Glob(dir + "/*.c")
		if err != nil {
			return nil, err
		}
		args := slices.Concat([]string{"-O2", "-Wall", "-D_GNU_SOURCE", "-pthread", "-Iinternal/cwork", "internal/cwork/work.c"}, sources)
		if len(libs) > 0 {
			prefix, err := b.conda(ctx)
			if err != nil {
				return nil, err
			}
			args = slices.Concat(args, []string{"-I" + prefix + "/include", "-L" + prefix + "/lib", "-Wl,-rpath," + prefix + "/lib"}, libs)
		}
		return compile(ctx, name, []string{"cc"}, args)
	}
}

func nodeProgram(ctx context.Context, b *toolbox, _ string) ([]string, error) {
	prefix, err := b.conda(ctx)
	return []string{prefix + "/bin/node", "contenders/node/main.js"}, err
}

// bunProgram installs Bun in the cache directory on first use, with the npm that comes with Node.
func bunProgram(ctx context.Context, b *toolbox, _ string) ([]string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "evloop", bunPackage)
	argv := []string{dir + "/node_modules/.bin/bun", "contenders/bun/main.js"}
	if runTool(ctx, []string{argv[0], "--version"}) == nil {
		return argv, nil
	}
	prefix, err := b.conda(ctx)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, " (installing %s in %s)", bunPackage, dir)
	path := "PATH=" + prefix + "/bin:" + os.Getenv("PATH")
	return argv, runTool(ctx, []string{"env", path, "npm", "install", "--no-audit", "--no-fund", "--prefix", dir, bunPackage})
}

func installed(_ context.Context, _ *toolbox, name string) ([]string, error) {
	path, err := exec.LookPath(name)
	return []string{path}, err
}

func compile(ctx context.Context, name string, compiler, args []string) ([]string, error) {
	fmt.Fprintf(os.Stderr, " (building %s)", name)
	binary := "build/" + name
	return []string{binary}, runTool(ctx, slices.Concat(compiler, []string{"-o", binary}, args))
}

// conda returns the prefix, installing the default one on first use.
func (b *toolbox) conda(ctx context.Context) (string, error) {
	if b.prefix != "" {
		return b.prefix, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "evloop", "peers")
	if checkPrefix(prefix) != nil {
		fmt.Fprintf(os.Stderr, " (installing %s in %s)", strings.Join(condaPackages, ", "), prefix)
		create := []string{"micromamba", "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge"}
		if err := runTool(ctx, append(create, condaPackages...)); err != nil {
			return "", fmt.Errorf("cannot install the peers (-peers names a prefix made some other way): %w", err)
		}
	}
	b.prefix = prefix
	return prefix, nil
}

func checkPrefix(prefix string) error {
	var missing []error
	for _, file := range []string{"include/uv.h", "include/openssl/ssl.h", "bin/node"} {
		_, err := os.Stat(filepath.Join(prefix, file))
		missing = append(missing, err)
	}
	return errors.Join(missing...)
}

// runTool shows a tool's output only if it fails.
func runTool(ctx context.Context, argv []string) error {
	if out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", argv[0], err, out)
	}
	return nil
}
