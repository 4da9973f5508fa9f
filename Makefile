PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench servers

run: .venv/product
	$(BIN)/sortucb demo

test: servers lint
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile
	[ ! -d .tools/valkey-server ] || REDIS_SERVER=valkey-server $(BIN)/pytest -q -n auto \
		--maxprocesses 4 --dist loadfile tests/service/storage tests/faults -k 'redis or cluster or failover'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: servers .venv/dev
	$(BIN)/python -m benchmarks.throughput $(ARGS)

servers:
	@scripts/install-servers

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements.lock -e .
	@touch $@

.venv/dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install -q -c requirements.lock -e '.[dev]'
	@touch $@ .venv/product

# A benchmark's peer. It has no wheel for Python 3.15.
.venv-vowpal-wabbit:
	python3.14 -m venv $@
	$@/bin/pip install -q --only-binary :all: vowpalwabbit
