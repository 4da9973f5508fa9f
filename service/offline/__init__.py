"""I/O for the offline commands. The statistics are in `policy_core.evaluation`.

`ingest` loads a log file or a slot's history, `targets` parses `--target`, `export` writes files
atomically, and `reports` renders the results.
"""
