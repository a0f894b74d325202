-- `make memcheck` runs this under valgrind. It passes through every part of the bridge; the errors are meant.
CREATE TABLE t (k INTEGER PRIMARY KEY, s VARCHAR, x DOUBLE, at_ TIMESTAMPTZ);
SET TimeZone = 'Asia/Tokyo';
CREATE MATERIALIZED VIEW v REFRESH EVERY '1 hour' AS SELECT s, hour(at_) AS h, sum(x) AS x FROM t GROUP BY ALL;
SET TimeZone = 'UTC';
SET openivm_refresh_mode = 'incremental';
INSERT INTO t VALUES (1, 'a', 1e40, now()), (2, 'a', 1, NULL);
REFRESH MATERIALIZED VIEW v;
INSERT OR REPLACE INTO t VALUES (1, 'b', 2, NULL);
PRAGMA refresh('v');
MERGE INTO t USING range(4) r(k) USING (k) WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (k) VALUES (r.k);
PRAGMA refresh('v');
ALTER TABLE t RENAME TO u;
PRAGMA refresh('missing');
PRAGMA openivm_kept_plan('SELECT error(k::VARCHAR) FROM u');
ATTACH ':memory:' AS other;
USE other;
INSERT INTO memory.u (k) VALUES (9);
PRAGMA refresh_verify('memory.v');
