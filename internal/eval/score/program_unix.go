//go:build unix

package score

import (
	"os/exec"
	"syscall"
)

// killChildrenToo makes a timeout end what the program has started, as well as the program.
func killChildrenToo(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
