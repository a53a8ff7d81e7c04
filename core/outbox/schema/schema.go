// Package schema has the SQL that makes the tables of an outbox, for a migration tool.
package schema

import "embed"

// Files has postgres-N.sql and mysql-N.sql for each version N, which builds on the one before.
//
//go:embed *.sql
var Files embed.FS

// Version is the one that this release needs.
const Version = 1
