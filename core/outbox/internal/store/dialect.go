package store

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Dialect is what differs between databases.
type Dialect struct {
	name, quote string
	// numbered parameters are written $1, and the others ?.
	numbered bool
	// words fills the {words} of a statement, in pairs.
	words []string
	// session starts each transaction of the relay. Without it, statements run on their own.
	session string
	// among returns a condition that a column has one of some numbers, and its arguments.
	among func(column string, numbers []int64) (string, []any)
	// hasTable takes a schema, which may be empty, and a name.
	hasTable string
	// migrating keeps other instances from migrating at the same time.
	migrating string
}

// Postgres is PostgreSQL.
var Postgres = &Dialect{
	name: "postgres", quote: `"`, numbered: true,
	words: []string{
		"{now}", "statement_timestamp()",
		"{later}", "statement_timestamp() + ?::bigint * interval '1 microsecond'",
		"{age}", "(extract(epoch FROM statement_timestamp() - created_at) * 1e6)::bigint",
		"{insert}", "INSERT", "{if new}", "ON CONFLICT DO NOTHING",
		"{delete}", "DELETE FROM", "{shared}", "FOR SHARE",
		"{by seq}", "", "{in order}", "", "{by key}", "",
	},
	// A queue's statistics are always out of date, so the planner is left no choice but the
	// indexes. What the relay writes need not wait for the disk: losing it only repeats a send.
	// A frozen instance must not keep its locks. SET LOCAL leaves nothing behind for a pooler.
	session: `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
		SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan;
		SET LOCAL synchronous_commit = off; SET LOCAL idle_in_transaction_session_timeout = '10s'`,
	// The planner may take the list for a mere filter, so the range bounds what it reads.
	among: func(column string, numbers []int64) (string, []any) {
		return fmt.Sprintf("%s = ANY (?::bigint[]) AND %[1]s BETWEEN ? AND ?", column),
			[]any{"{" + commas(numbers) + "}", slices.Min(numbers), slices.Max(numbers)}
	},
	// to_regclass would answer from a cache, which misses what was made during the wait for the lock.
	hasTable: `SELECT 1 FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = ANY (coalesce(nullif(ARRAY[?::text], '{""}'), current_schemas(true)::text[])) AND c.relname = ?::text`,
	migrating: `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('streamhost outbox schema'))`,
}

// MySQL is MySQL. A write that scans would wait for the uncommitted rows that
// it passes, so each is forced onto the primary key.
var MySQL = &Dialect{
	name: "mysql", quote: "`",
	words: []string{
		"{now}", "UTC_TIMESTAMP(6)",
		"{later}", "UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND",
		"{age}", "TIMESTAMPDIFF(MICROSECOND, created_at, UTC_TIMESTAMP(6))",
		"{insert}", "INSERT IGNORE", "{if new}", "",
		"{delete}", "DELETE o FROM", "{shared}", "LOCK IN SHARE MODE",
		"{by seq}", "FORCE INDEX (PRIMARY)", "{in order}", "FORCE INDEX (in_order)", "{by key}", "FORCE INDEX (by_key)",
	},
	among: func(column string, numbers []int64) (string, []any) {
		return column + " IN (" + commas(numbers) + ")", nil
	},
	hasTable: `SELECT 1 FROM information_schema.tables WHERE table_schema = coalesce(nullif(?, ''), database()) AND table_name = ?`,
}

func commas(numbers []int64) string {
	var text []byte
	for _, n := range numbers {
		text = append(strconv.AppendInt(text, n, 10), ',')
	}
	return strings.TrimSuffix(string(text), ",")
}

func (d *Dialect) quoted(name string) string {
	return d.quote + strings.ReplaceAll(name, d.quote, d.quote+d.quote) + d.quote
}

// parameters writes each ? as the database wants it.
func (d *Dialect) parameters(query string) string {
	for n := 1; d.numbered && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}
