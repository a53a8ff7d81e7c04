package registry

import (
	"os"

	"golang.org/x/sys/unix"
)

// newPrivateFile returns a file in memory, which no other user can reach. One in
// the temporary folder would not do, since that may be an emptyDir too.
func newPrivateFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
