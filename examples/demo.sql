CREATE TABLE sales AS
SELECT i AS id, ['north', 'south', 'east', 'west'][1 + i % 4] AS region, i % 100 AS amount
FROM range(5_000_000) AS t(i);

CREATE MATERIALIZED VIEW totals AS
SELECT region, sum(amount) AS total, count(*) AS sales FROM sales GROUP BY region ORDER BY region;

INSERT INTO sales VALUES (-1, 'overseas', 42);
DELETE FROM sales WHERE id < 10 AND region = 'north';

REFRESH MATERIALIZED VIEW totals;

FROM totals;
