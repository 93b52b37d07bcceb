//go:build linux

// Package standin builds a libcuda.so.1 for tests, which runs the kernels' source
// on the CPU. Nothing but tests and the tool in ./build may import it.
package standin

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

//go:embed src
var sources embed.FS

// ErrUnavailable means that this machine cannot build the stand-in.
var ErrUnavailable = errors.New("the stand-in CUDA driver needs g++")

var flags = []string{
	"-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Werror", "-Wno-unknown-pragmas",
	"-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fcf-protection=none",
}

func file(name string) string {
	text, err := sources.ReadFile("src/" + name)
	if err != nil {
		panic(err)
	}
	return fmt.Sprintf("#line 1 %q\n%s", name, text)
}

// unit is the stand-in's source, around some kernels.
func unit(kernels string) string {
	return file("fibers.h") + file("twins.h") + "namespace device {\n" + kernels + "}\n" + file("api.h") + file("driver.h")
}

// Build compiles the stand-in around some kernels, unless the user's cache has it
// already, and returns the folder that holds libcuda.so.1.
func Build(kernels string, extraFlags ...string) (string, error) {
	if _, err := exec.LookPath("g++"); err != nil {
		return "", ErrUnavailable
	}
	args := slices.Concat(flags, []string{"-O2"}, tuning(), extraFlags)
	source := unit(kernels)
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	dir := filepath.Join(cache, "kvlab-standin", fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, args, source))))
	return dir, compile(dir, source, args)
}

// Library is the driver in a folder that Build returned.
func Library(dir string) string { return filepath.Join(dir, "libcuda.so.1") }

// tuning makes fmaf and the widening of f16 instructions where they can be. They are
// many times slower as calls.
func tuning() []string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if runtime.GOARCH == "amd64" && bytes.Contains(info, []byte(" avx2")) && bytes.Contains(info, []byte(" fma")) && bytes.Contains(info, []byte(" f16c")) {
		return []string{"-mavx2", "-mfma", "-mf16c"}
	}
	return nil
}

// compile locks the folder, so that of several test processes one builds and the rest wait.
func compile(dir, source string, args []string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	if _, err := os.Stat(Library(dir)); err == nil {
		return nil
	}
	partial := fmt.Sprintf("%s.%d", Library(dir), os.Getpid())
	cmd := exec.Command("g++", append(args, "-x", "c++", "-", "-o", partial)...)
	cmd.Stdin = strings.NewReader(source)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building the stand-in: %w\n%s", err, output)
	}
	return os.Rename(partial, Library(dir))
}
