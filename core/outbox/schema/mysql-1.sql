-- Version 1 of streamhost's outbox and inbox, for MySQL. Times are UTC.

-- Messages that are not sent yet.
CREATE TABLE IF NOT EXISTS `streamhost_outbox` (
  seq          bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  destination  varbinary(1024) NOT NULL,
  state        smallint NOT NULL DEFAULT 0, -- 0 ready, 1 postponed, 2 set aside, 3 behind one of those
  order_key    bigint NOT NULL,             -- a hash of destination and key, or 0 for no key
  output       blob NOT NULL,               -- the binding, or empty once the row is discarded
  binder       blob,                        -- NULL unless the destination is dynamic
  payload      longblob,
  message_key  longblob,
  content_type longblob,
  headers      longblob,                    -- the protocol's Headers message
  route        longblob,
  delay_ns     bigint NOT NULL,
  ttl_ns       bigint NOT NULL,
  selected     bigint NOT NULL,             -- the partition is this modulo partitions
  partitions   bigint NOT NULL,
  created_at   datetime(6) NOT NULL,
  attempts     integer NOT NULL DEFAULT 0,
  retry_at     datetime(6),
  reason       blob,
  KEY in_order (destination, state, seq),
  KEY by_key (order_key, state)
) ENGINE = InnoDB;

-- Who is sending a destination's rows now.
CREATE TABLE IF NOT EXISTS `streamhost_lease` (
  destination varbinary(1024) PRIMARY KEY,
  token       bigint NOT NULL,
  expires_at  datetime(6) NOT NULL
) ENGINE = InnoDB;

-- Messages that have been handled.
CREATE TABLE IF NOT EXISTS `streamhost_inbox` (
  digest     binary(32) PRIMARY KEY, -- SHA-256 of group, destination and id, each after its length in 8 big-endian bytes
  expires_at datetime(6) NOT NULL,
  KEY by_expiry (expires_at)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS `streamhost_version` (version integer PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO `streamhost_version` VALUES (1);
