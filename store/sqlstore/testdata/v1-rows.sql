
INSERT INTO onceward_records (id, version, state, written, expires, data) VALUES
  ('pay/done', 9223372036854775807, 'succeeded', 1700000000123456, 9000000000000000, 'receipt'),
  ('pay/doubt', 7, 'unknown', 1700000000123456, NULL, 'attempt'),
  ('pay/expired', 8, 'rejected', 1700000000123456, 1700000001123456, 'declined'),
  ('pay/deleted', 0, '', 1700000000123456, 1700000000123456, NULL);
