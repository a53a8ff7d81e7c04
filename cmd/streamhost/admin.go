package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
)

const adminTokenVariable = "STREAMHOST_ADMIN_TOKEN" //nolint:gosec // a name, not a credential

// adminFlags takes no token, since other users can read a process's arguments.
type adminFlags struct {
	address, tokenFile string
	hosts              []string
}

// addTo returns the command.
func (f *adminFlags) addTo(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&f.address, "admin", "", "serve health, metrics and the live page on `ADDR`; a port alone means loopback, and elsewhere needs a token")
	flags.StringVar(&f.tokenFile, "admin-token-file", "", "read the token for --admin from `FILE` instead of $"+adminTokenVariable)
	flags.StringSliceVar(&f.hosts, "admin-host", nil, "a `NAME` by which --admin is reached, besides localhost and IP addresses")
	return cmd
}

// serve starts the admin server if it was asked for.
func (f *adminFlags) serve(host *core.Host, console *console) (stop func(), err error) {
	if f.address == "" {
		if f.tokenFile != "" || len(f.hosts) > 0 {
			return nil, usagef("--admin-token-file and --admin-host need --admin ADDR")
		}
		return func() {}, nil
	}
	token, err := f.token()
	if err != nil {
		return nil, err
	}
	server, err := admin.Listen(f.address, host, admin.Options{Token: token, Hosts: f.hosts})
	if err != nil {
		return nil, err
	}
	console.say("admin page: %s", server.URL())
	return func() {
		if err := server.Close(); err != nil {
			console.say("warning: the admin server: %v", err)
		}
	}, nil
}

func (f *adminFlags) token() (string, error) {
	if f.tokenFile == "" {
		return os.Getenv(adminTokenVariable), nil
	}
	data, err := os.ReadFile(f.tokenFile)
	if err != nil { // without the path, which may be a token given by mistake
		return "", fmt.Errorf("cannot read the file that --admin-token-file names: %w", errors.Unwrap(err))
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	if token == "" {
		return "", errors.New("the file that --admin-token-file names is empty")
	}
	return token, nil
}
