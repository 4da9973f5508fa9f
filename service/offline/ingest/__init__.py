"""Log ingestion with DuckDB.

`files` exposes files or a data frame, and `history` a slot's decisions, as an `InputTable`.
`mapping` converts it with `shapes` and maps its columns to fields, and `impressions` has the SQL of
those fields. `scan` validates and groups the rows, `aggregation` converts the groups to arrays, and
`loader` runs these steps.
"""
