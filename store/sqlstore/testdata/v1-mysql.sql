-- Onceward schema, version 1

CREATE TABLE IF NOT EXISTS `onceward_records` (
  id      VARBINARY(2048) NOT NULL PRIMARY KEY,
  version BIGINT NOT NULL,
  state   VARBINARY(32) NOT NULL,
  written BIGINT NOT NULL,
  expires BIGINT,
  data    LONGBLOB,
  INDEX by_state (state, id),
  INDEX by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS onceward_records_schema (version INT PRIMARY KEY) ENGINE = InnoDB;

INSERT IGNORE INTO onceward_records_schema VALUES (1);
