"""SQLite and PostgreSQL: the schema, the repositories and the SQL-only store."""
