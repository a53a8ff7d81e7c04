package rabbit_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOptionTables(t *testing.T) {
	sdktest.CheckOptionTables(t, rabbit.Plugin.Spec, "../../docs/reference/rabbit-options.md")
}
