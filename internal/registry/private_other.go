//go:build !linux

package registry

import (
	"errors"
	"os"
)

func newPrivateFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }
