package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/streamhost/streamhost/core/outbox/schema"
)

func (s *Store) file(version int) string { return fmt.Sprintf("%s-%d.sql", s.dialect.name, version) }

func (s *Store) script(version int) string {
	text, _ := schema.Files.ReadFile(s.file(version)) // it is embedded
	return string(text)
}

// Migrations returns the SQL of each version, with these tables' names.
func (s *Store) Migrations() (scripts []string) {
	for version := 1; version <= schema.Version; version++ {
		scripts = append(scripts, s.files.Replace(s.script(version)))
	}
	return scripts
}

// version is zero if there are no tables.
func (s session) version() (int, error) {
	found, err := column[int](s, s.store.dialect.hasTable, s.store.schema, s.store.prefix+"version")
	if len(found) == 0 || err != nil {
		return 0, err
	}
	found, err = column[int](s, `SELECT coalesce(max(version), 0) FROM {version}`)
	if err != nil {
		return 0, err
	}
	return found[0], nil
}

// Migrate applies the versions that are missing.
func (s *Store) Migrate(ctx context.Context) error {
	return s.after(ctx, s.dialect.migrating, func(in session) error {
		version, err := in.version()
		if err != nil {
			return err
		}
		for version++; version <= schema.Version; version++ {
			for statement := range strings.SplitSeq(strings.TrimSpace(s.script(version)), ";\n") {
				if _, err := in.querier.Exec(ctx, s.files.Replace(statement)); err != nil {
					return fmt.Errorf("applying %s: %w", s.file(version), err)
				}
			}
		}
		return nil
	})
}

// Check returns an error unless the tables are of this release's version.
func (s *Store) Check(ctx context.Context) error {
	return s.run(ctx, func(in session) error {
		switch version, err := in.version(); {
		case err != nil:
			return fmt.Errorf("reading the version of its schema: %w", err)
		case version < schema.Version:
			return fmt.Errorf("the database lacks version %d of its schema; apply core/outbox/schema/%s, or pass outbox.Migrate() to outbox.New", version+1, s.file(version+1))
		case version > schema.Version:
			return fmt.Errorf("its schema has version %d, and this release knows only %d; upgrade streamhost", version, schema.Version)
		}
		return nil
	})
}
