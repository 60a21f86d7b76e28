-- ==== The first fold, of two dumps ====

-- Read the result.
SELECT
  0 AS n,
  COUNT(*) AS size,
  SUM(HASH("id", "name")) AS total
FROM `main`.`members_20240101`
UNION ALL
SELECT
  1 AS n,
  COUNT(*) AS size,
  SUM(HASH("id", "name")) AS total
FROM `main`.`members_20240102`;

-- 
CREATE TABLE `dayfold_scratch_1` AS
SELECT
  c0,
  c1,
  BIT_OR(dump_mask) AS dump_mask
FROM (
  SELECT
    "id" AS c0, "name" AS c1,
    CAST(1 AS INT64) AS dump_mask
  FROM `main`.`members_20240101` AS s
  UNION ALL
  SELECT
    "id" AS c0, "name" AS c1,
    CAST(2 AS INT64) AS dump_mask
  FROM `main`.`members_20240102` AS s
) AS r
GROUP BY
  c0,
  c1;

-- Read the result.
SELECT
  flag,
  SUM(n),
  MAX(keyless),
  MAX(clash)
FROM (
  SELECT
    r.*,
    f.flag
  FROM (
    SELECT
      dump_mask,
      COUNT(*) AS n,
      MAX(clash) AS clash,
      MAX(CASE WHEN c0 IS NULL THEN 1 ELSE 0 END) AS keyless
    FROM (
      SELECT
        c0,
        BIT_OR(p.dump_mask) AS dump_mask,
        CASE WHEN SUM(CAST(p.dump_mask AS NUMERIC)) <> BIT_OR(p.dump_mask) THEN 1 ELSE 0 END AS clash
      FROM `dayfold_scratch_1` AS p
      GROUP BY
        c0
    ) AS k
    GROUP BY
      dump_mask
  ) AS r
  CROSS JOIN (SELECT * FROM UNNEST([STRUCT(CAST(1 AS INT64) AS flag), STRUCT(CAST(2 AS INT64) AS flag)])) AS f
  WHERE
    (r.dump_mask & f.flag) <> 0
) AS d
GROUP BY
  flag;

-- Write the new rows.
INSERT INTO `main`.`members_history`
SELECT
  *
FROM (
  SELECT
    c0 AS `id`,
    c1 AS `name`,
    scd_id AS `dbt_scd_id`,
    valid_from AS `dbt_updated_at`,
    valid_from AS `dbt_valid_from`,
    valid_to AS `dbt_valid_to`
  FROM (
    SELECT
      c0,
      c1,
      valid_from,
      valid_to,
      TO_HEX(MD5((COALESCE(CAST(c0 AS STRING), '') || '|' || REGEXP_REPLACE(CAST(valid_from AS STRING), r'([.][0-9]*[1-9])0+$|[.]0+$', r'\1')))) AS scd_id,
      FALSE AS is_deleted
    FROM (
      SELECT
        p.c0,
        p.c1,
        t.valid_from,
        t.valid_to
      FROM `dayfold_scratch_1` AS p
      JOIN (
        SELECT
          a.dump_mask,
          a.valid_from,
          z.valid_to
        FROM (
          SELECT
            e.dump_mask,
            s.valid_from,
            (e.lasts & (0 - s.flag)) AS later
          FROM (
            SELECT
              dump_mask,
              (dump_mask & (~(CAST((dump_mask & 1) AS INT64) << 1))) AS firsts,
              (dump_mask & (~((dump_mask >> 1) & 1))) AS lasts
            FROM (
              SELECT DISTINCT
                dump_mask
              FROM `dayfold_scratch_1` AS r
            ) AS d
          ) AS e
          CROSS JOIN (SELECT * FROM UNNEST([STRUCT(CAST(1 AS INT64) AS flag, CAST(CAST('2024-01-01 00:00:00' AS DATETIME) AS DATETIME) AS valid_from, CAST(CAST('2024-01-02 00:00:00' AS DATETIME) AS DATETIME) AS valid_to), STRUCT(CAST(2 AS INT64) AS flag, CAST(CAST('2024-01-02 00:00:00' AS DATETIME) AS DATETIME) AS valid_from, CAST(NULL AS DATETIME) AS valid_to)])) AS s
          WHERE
            (e.firsts & s.flag) <> 0
        ) AS a
        JOIN (SELECT * FROM UNNEST([STRUCT(CAST(1 AS INT64) AS flag, CAST(CAST('2024-01-01 00:00:00' AS DATETIME) AS DATETIME) AS valid_from, CAST(CAST('2024-01-02 00:00:00' AS DATETIME) AS DATETIME) AS valid_to), STRUCT(CAST(2 AS INT64) AS flag, CAST(CAST('2024-01-02 00:00:00' AS DATETIME) AS DATETIME) AS valid_from, CAST(NULL AS DATETIME) AS valid_to)])) AS z
          ON z.flag = (a.later & (0 - a.later))
      ) AS t
        ON p.dump_mask = t.dump_mask
    ) AS v
  ) AS r
) AS dayfold_rows;

-- Read the result.
SELECT
  COUNT(*),
  COUNT(CASE WHEN valid_to IS NULL AND NOT is_deleted THEN 1 END)
FROM (
  SELECT
    `id` AS c0,
    `name` AS c1,
    `dbt_valid_from` AS valid_from,
    `dbt_valid_to` AS valid_to,
    `dbt_scd_id` AS scd_id,
    FALSE AS is_deleted
  FROM `main`.`members_history` AS dayfold_history
) AS s;

-- ==== One more day ====

-- Read the result.
SELECT
  node,
  seq,
  subject,
  day,
  status,
  fingerprint,
  row_count,
  byte_count,
  reason,
  schema_id,
  detail,
  recorded_at,
  millis,
  git_commit,
  format_version
FROM `dayfold_meta`.`ledger`
WHERE
  node = 'main.members_history';

-- Read the result.
SELECT DISTINCT
  valid_from,
  valid_to
FROM (
  SELECT
    `id` AS c0,
    `dbt_valid_from` AS valid_from,
    `dbt_valid_to` AS valid_to,
    `dbt_scd_id` AS scd_id,
    FALSE AS is_deleted
  FROM `main`.`members_history` AS dayfold_history
) AS s;

-- Read the result.
SELECT
  0 AS n,
  COUNT(*) AS size,
  SUM(HASH("id", "name")) AS total
FROM `main`.`members_20240101`
UNION ALL
SELECT
  1 AS n,
  COUNT(*) AS size,
  SUM(HASH("id", "name")) AS total
FROM `main`.`members_20240102`
UNION ALL
SELECT
  2 AS n,
  COUNT(*) AS size,
  SUM(HASH("id", "name")) AS total
FROM `main`.`members_20240103`;

-- 
CREATE TABLE `dayfold_scratch_1` AS
SELECT
  c0,
  c1,
  BIT_OR(dump_mask) AS dump_mask
FROM (
  SELECT
    "id" AS c0, "name" AS c1,
    CAST(1 AS INT64) AS dump_mask
  FROM `main`.`members_20240103` AS s
) AS r
GROUP BY
  c0,
  c1;

-- Read the result.
SELECT
  flag,
  SUM(n),
  MAX(keyless),
  MAX(clash)
FROM (
  SELECT
    r.*,
    f.flag
  FROM (
    SELECT
      dump_mask,
      COUNT(*) AS n,
      MAX(clash) AS clash,
      MAX(CASE WHEN c0 IS NULL THEN 1 ELSE 0 END) AS keyless
    FROM (
      SELECT
        c0,
        BIT_OR(p.dump_mask) AS dump_mask,
        CASE WHEN SUM(CAST(p.dump_mask AS NUMERIC)) <> BIT_OR(p.dump_mask) THEN 1 ELSE 0 END AS clash
      FROM `dayfold_scratch_1` AS p
      GROUP BY
        c0
    ) AS k
    GROUP BY
      dump_mask
  ) AS r
  CROSS JOIN (SELECT * FROM UNNEST([STRUCT(CAST(1 AS INT64) AS flag)])) AS f
  WHERE
    (r.dump_mask & f.flag) <> 0
) AS d
GROUP BY
  flag;

-- 
CREATE TABLE `dayfold_scratch_2` AS
SELECT DISTINCT
  COALESCE(p.c0, s.c0) AS c0
FROM `dayfold_scratch_1` AS p
FULL JOIN (
  SELECT
    *
  FROM (
    SELECT
      *
    FROM (
      SELECT
        `id` AS c0,
        `name` AS c1,
        `dbt_valid_from` AS valid_from,
        `dbt_valid_to` AS valid_to,
        `dbt_scd_id` AS scd_id,
        FALSE AS is_deleted
      FROM `main`.`members_history` AS dayfold_history
    ) AS s
    WHERE
      NOT is_deleted
  ) AS a
  WHERE
    valid_to IS NULL
) AS s
  ON p.c0 = s.c0
WHERE
  CASE
    WHEN p.dump_mask IS NULL
    THEN TRUE
    ELSE s.valid_from IS NULL OR NOT (p.c1 IS NOT DISTINCT FROM s.c1)
  END;

-- 
CREATE TABLE `dayfold_scratch_3` AS
SELECT
  r.*
FROM (
  SELECT
    *
  FROM (
    SELECT
      `id` AS c0,
      `name` AS c1,
      `dbt_valid_from` AS valid_from,
      `dbt_valid_to` AS valid_to,
      `dbt_scd_id` AS scd_id,
      FALSE AS is_deleted
    FROM `main`.`members_history` AS dayfold_history
  ) AS s
  WHERE
    valid_to IS NULL OR valid_to >= CAST('2024-01-03 00:00:00' AS DATETIME)
) AS r
JOIN `dayfold_scratch_2` AS k
  ON r.c0 = k.c0;

-- 
CREATE TABLE `dayfold_scratch_4` AS
SELECT
  c0 AS `id`,
  c1 AS `name`,
  scd_id AS `dbt_scd_id`,
  valid_from AS `dbt_updated_at`,
  valid_from AS `dbt_valid_from`,
  valid_to AS `dbt_valid_to`
FROM (
  SELECT
    c0,
    c1,
    valid_from,
    valid_to,
    TO_HEX(MD5((COALESCE(CAST(c0 AS STRING), '') || '|' || REGEXP_REPLACE(CAST(valid_from AS STRING), r'([.][0-9]*[1-9])0+$|[.]0+$', r'\1')))) AS scd_id,
    FALSE AS is_deleted
  FROM (
    SELECT
      c0,
      c1,
      valid_from,
      COALESCE(
        LEAD(previous_end) OVER (PARTITION BY TO_JSON_STRING(c0) ORDER BY valid_from),
        final_end
      ) AS valid_to
    FROM (
      SELECT
        c0,
        c1,
        valid_from,
        LAG(valid_to) OVER (PARTITION BY TO_JSON_STRING(c0) ORDER BY valid_from) AS previous_end,
        LAST_VALUE(valid_to) OVER (
          PARTITION BY TO_JSON_STRING(c0)
          ORDER BY valid_from
          rows BETWEEN UNBOUNDED preceding AND UNBOUNDED following
        ) AS final_end,
        (c1 IS NOT DISTINCT FROM LAG(c1) OVER (PARTITION BY TO_JSON_STRING(c0) ORDER BY valid_from)) AS unchanged
      FROM (
        SELECT
          p.c0,
          p.c1,
          t.valid_from,
          t.valid_to
        FROM (
          SELECT
            r.*
          FROM `dayfold_scratch_1` AS r
          JOIN `dayfold_scratch_2` AS k
            ON r.c0 = k.c0
        ) AS p
        JOIN (
          SELECT
            a.dump_mask,
            a.valid_from,
            z.valid_to
          FROM (
            SELECT
              e.dump_mask,
              s.valid_from,
              (e.lasts & (0 - s.flag)) AS later
            FROM (
              SELECT
                dump_mask,
                (dump_mask & (~(CAST((dump_mask & 0) AS INT64) << 1))) AS firsts,
                (dump_mask & (~((dump_mask >> 1) & 0))) AS lasts
              FROM (
                SELECT DISTINCT
                  dump_mask
                FROM (
                  SELECT
                    r.*
                  FROM `dayfold_scratch_1` AS r
                  JOIN `dayfold_scratch_2` AS k
                    ON r.c0 = k.c0
                ) AS r
              ) AS d
            ) AS e
            CROSS JOIN (SELECT * FROM UNNEST([STRUCT(CAST(1 AS INT64) AS flag, CAST(CAST('2024-01-03 00:00:00' AS DATETIME) AS DATETIME) AS valid_from, CAST(NULL AS DATETIME) AS valid_to)])) AS s
            WHERE
              (e.firsts & s.flag) <> 0
          ) AS a
          JOIN (SELECT * FROM UNNEST([STRUCT(CAST(1 AS INT64) AS flag, CAST(CAST('2024-01-03 00:00:00' AS DATETIME) AS DATETIME) AS valid_from, CAST(NULL AS DATETIME) AS valid_to)])) AS z
            ON z.flag = (a.later & (0 - a.later))
        ) AS t
          ON p.dump_mask = t.dump_mask
        UNION ALL
        SELECT
          s.c0 AS c0,
          s.c1 AS c1,
          GREATEST(s.valid_from, g.first_dump) AS valid_from,
          CASE WHEN s.valid_to <= g.last_dump THEN s.valid_to ELSE g.next_dump END AS valid_to
        FROM (
          SELECT
            *
          FROM `dayfold_scratch_3` AS s
          WHERE
            NOT is_deleted
        ) AS s
        CROSS JOIN (SELECT * FROM UNNEST([STRUCT(CAST(CAST('2024-01-01 00:00:00' AS DATETIME) AS DATETIME) AS first_dump, CAST(CAST('2024-01-02 00:00:00' AS DATETIME) AS DATETIME) AS last_dump, CAST(CAST('2024-01-03 00:00:00' AS DATETIME) AS DATETIME) AS next_dump)])) AS g
        WHERE
          s.valid_from <= g.last_dump
          AND (
            s.valid_to IS NULL OR s.valid_to > g.first_dump
          )
      ) AS p
    ) AS m
    WHERE
      previous_end IS NULL OR NOT (
        previous_end = valid_from AND unchanged
      )
  ) AS v
) AS r;

-- 
CREATE TABLE `dayfold_scratch_5` AS
SELECT DISTINCT
  *
FROM (
  SELECT
    `dbt_scd_id`
  FROM `dayfold_scratch_4`
  UNION ALL
  SELECT
    scd_id AS `dbt_scd_id`
  FROM `dayfold_scratch_3`
) AS i;

-- Delete the rows of main.members_history that are replaced.
DELETE FROM `main`.`members_history`
WHERE
  `dbt_scd_id` IN (
    SELECT
      `dbt_scd_id`
    FROM `dayfold_scratch_5`
  );

-- Write the new rows.
INSERT INTO `main`.`members_history`
SELECT
  *
FROM `dayfold_scratch_4`;

-- Read the result.
SELECT
  COUNT(*),
  COUNT(CASE WHEN valid_to IS NULL AND NOT is_deleted THEN 1 END)
FROM (
  SELECT
    `id` AS c0,
    `name` AS c1,
    `dbt_valid_from` AS valid_from,
    `dbt_valid_to` AS valid_to,
    `dbt_scd_id` AS scd_id,
    FALSE AS is_deleted
  FROM `main`.`members_history` AS dayfold_history
) AS s;
