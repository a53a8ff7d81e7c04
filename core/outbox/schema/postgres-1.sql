-- Version 1 of streamhost's outbox and inbox, for PostgreSQL.

-- Messages that are not sent yet. The sequence must keep CACHE 1, as order depends on it.
CREATE TABLE "streamhost_outbox" (
  seq          bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
  destination  text COLLATE "C" NOT NULL,
  state        smallint NOT NULL DEFAULT 0, -- 0 ready, 1 postponed, 2 set aside, 3 behind one of those
  order_key    bigint NOT NULL,             -- a hash of destination and key, or 0 for no key
  output       text NOT NULL,               -- the binding, or empty once the row is discarded
  binder       text,                        -- NULL unless the destination is dynamic
  payload      bytea,
  message_key  bytea,
  content_type bytea,
  headers      bytea,                       -- the protocol's Headers message
  route        bytea,
  delay_ns     bigint NOT NULL,
  ttl_ns       bigint NOT NULL,
  selected     bigint NOT NULL,             -- the partition is this modulo partitions
  partitions   bigint NOT NULL,
  created_at   timestamptz NOT NULL,
  attempts     integer NOT NULL DEFAULT 0,
  retry_at     timestamptz,
  reason       text,
  PRIMARY KEY (destination, state, seq)
) WITH (
  autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000,
  vacuum_truncate = false -- truncating would lock out senders
);
CREATE INDEX ON "streamhost_outbox" (order_key, state) WHERE state <> 0;

-- Who is sending a destination's rows now.
CREATE TABLE "streamhost_lease" (
  destination text COLLATE "C" PRIMARY KEY,
  token       bigint NOT NULL,
  expires_at  timestamptz NOT NULL
) WITH (vacuum_truncate = false);

-- Messages that have been handled.
CREATE TABLE "streamhost_inbox" (
  digest     bytea PRIMARY KEY, -- SHA-256 of group, destination and id, each after its length in 8 big-endian bytes
  expires_at timestamptz NOT NULL
);
CREATE INDEX ON "streamhost_inbox" (expires_at);

CREATE TABLE "streamhost_version" (version integer PRIMARY KEY);
INSERT INTO "streamhost_version" VALUES (1);
