package supervisor

import "syscall"

// processAttributes keeps a terminal's Ctrl-C from reaching the driver, which the supervisor stops. It
// also ends the driver if this process is killed, or exits at once, as it does when it loses its lease.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
