package outbox_test

import (
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/testbroker"
)

// everyCase runs what must hold on each database and driver.
func everyCase[Tx any](t *testing.T, fresh func(*testing.T) *rig[Tx]) {
	for name, test := range map[string]func(*rig[Tx]){
		"OnlyACommitSends":                   onlyACommitSends[Tx],
		"TheMessageArrivesWhole":             theMessageArrivesWhole[Tx],
		"ALateCommitIsNotSkipped":            aLateCommitIsNotSkipped[Tx],
		"ALateCommitKeepsItsPlace":           aLateCommitKeepsItsPlace[Tx],
		"InstancesKeepEachKeysOrder":         instancesKeepEachKeysOrder[Tx],
		"ARefusedRowHoldsOnlyItsKey":         aRefusedRowHoldsOnlyItsKey[Tx],
		"ARowThatIsDeletedByHandFreesItsKey": aRowThatIsDeletedByHandFreesItsKey[Tx],
		"ALargeBacklogIsEstimated":           aLargeBacklogIsEstimated[Tx],
		"ARowThatIsTurnedAwayWaits":          aRowThatIsTurnedAwayWaits[Tx],
		"AnotherTakesOverALease":             anotherTakesOverALease[Tx],
		"TheSchemaIsChecked":                 theSchemaIsChecked[Tx],
		"TableNamesAreQuoted":                tableNamesAreQuoted[Tx],
		"ADuplicateIsAckedUnseen":            aDuplicateIsAckedUnseen[Tx],
		"AFailedAttemptLeavesNothing":        aFailedAttemptLeavesNothing[Tx],
		"TwoInstancesRunOneIDOnce":           twoInstancesRunOneIDOnce[Tx],
		"ExpiredIDsAndNoOthersArePruned":     expiredIDsAndNoOthersArePruned[Tx],
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(fresh(t))
		})
	}
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	everyCase(t, func(t *testing.T) *rig[*sql.Tx] { return onPostgres(t, freshPostgres(t)) })
}

func TestPgx(t *testing.T) {
	t.Parallel()
	everyCase(t, func(t *testing.T) *rig[pgx.Tx] { return onPgx(t, freshPostgres(t)) })
}

func TestBehindAPoolerInTransactionMode(t *testing.T) {
	t.Parallel()
	server, err := pgx.ParseConfig(testbroker.Postgres(t))
	must(t, err)
	pooler := testbroker.PrivatePgBouncer(t, server.Host, int(server.Port))
	everyCase(t, func(t *testing.T) *rig[pgx.Tx] {
		fresh, err := pgx.ParseConfig(freshPostgres(t))
		must(t, err)
		return onPgx(t, "postgres://streamhost@"+pooler.Nodes[0].HostPort+"/"+fresh.Database+"?sslmode=disable&default_query_exec_mode=exec")
	})
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	server := testbroker.PrivateMySQL(t).Addr()
	everyCase(t, func(t *testing.T) *rig[*sql.Tx] {
		name := testbroker.FreshName("outbox")
		run(t, open(t, "mysql", server), "CREATE DATABASE "+name)
		db := open(t, "mysql", server+name)
		return newRig(t, db, outbox.MySQL(db))
	})
}
