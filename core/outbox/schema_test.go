package outbox_test

import (
	"bytes"
	"errors"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func theSchemaIsChecked[Tx any](r *rig[Tx]) {
	start := func(options ...outbox.Option) error {
		h := r.host()
		outbox.New(h, r.db, options...)
		return h.Start(r.Context())
	}
	var (
		together sync.WaitGroup
		errs     [6]error
	)
	// Each connection that will wait for the migration has already seen that there are no tables.
	for i := range errs {
		together.Go(func() { errs[i] = start() })
	}
	together.Wait()
	for _, err := range errs {
		testkit.WantError(r, err, nil, "lacks version 1", "-1.sql", "outbox.Migrate()")
	}
	for i := range errs {
		together.Go(func() { errs[i] = start(outbox.Migrate()) })
	}
	together.Wait()
	must(r, errors.Join(append(errs[:], start())...))
	run(r.T, r.sql, "INSERT INTO streamhost_version VALUES (2)")
	testkit.WantError(r, start(outbox.Migrate()), nil, "version 2", "upgrade streamhost")
	testkit.WantError(r, start(outbox.Tables("", strings.Repeat("x", 60))), nil, "outbox.Tables", "56")
}

func tableNamesAreQuoted[Tx any](r *rig[Tx]) {
	i := r.instance(r.host(), outbox.Tables("", "A \"b`;\n'c.$1 {now}")).started()
	i.commit("a1")
	testkit.Eventually(r, "the message", func() bool { return r.broker.stored.Len() == 1 })
}

func TestMigrationsSuitAnotherTool(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	h := r.host()
	box := outbox.New(h, r.db, outbox.Tables("My schema?", "order_"))
	run(t, r.sql, `CREATE SCHEMA "My schema?"`)
	for _, script := range box.Migrations() {
		run(t, r.sql, script)
	}
	must(t, h.Start(t.Context()))
	equal(t, r.count(`"My schema?".order_outbox`), 0)
}

func TestTheRelayGoesOnAfterADumpAndRestore(t *testing.T) {
	t.Parallel()
	from, to := freshPostgres(t), testbroker.PrivatePostgres(t, testbroker.Options{}).Addr()
	before := onPostgres(t, from)
	i := before.start()
	i.commit("a1")
	before.drained()
	before.broker.judge(refusing(sdk.ErrUnroutable, "b"))
	i.commit("b1", "b2")
	before.awaitCount("streamhost_outbox WHERE state = 0", 0)
	_, tx := i.begin("a2")
	must(t, i.host.Shutdown(t.Context()))
	must(t, tx.Commit(t.Context()))

	var dump []byte
	for _, args := range [][]string{{"pg_dump", from}, {"psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", to}} {
		program, err := testbroker.PostgresProgram(args[0])
		must(t, err)
		command := exec.CommandContext(t.Context(), program, args[1:]...)
		command.Stdin, command.Stderr = bytes.NewReader(dump), t.Output()
		dump, err = command.Output()
		must(t, err)
	}
	after := onPostgres(t, to)
	after.start().commit("a3", "b3")
	sent := after.drained()
	equal(t, append(ofKey(sent, "a"), ofKey(sent, "b")...), []string{"a2", "a3", "b1", "b2", "b3"})
}
