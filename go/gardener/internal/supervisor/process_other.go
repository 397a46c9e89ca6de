//go:build !linux

package supervisor

import "syscall"

// processAttributes sets none: only Linux can end a child with its parent.
func processAttributes() *syscall.SysProcAttr {
	return nil
}
