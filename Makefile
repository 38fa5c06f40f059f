PYTHON ?= python3
BIN := .venv/bin
# Tests start many programs, which would each compile the source again without cached bytecode.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --dist loadgroup

.PHONY: up demo kafka s3 test test-all test-long test-spark chaos rehearsal lint bench bench-alerts bench-months bench-pages docs pictures pins

up: .venv/.runtime  ## agent, processor and dashboard on this machine; pass flags as ARGS="--port 8600"
	@exec $(BIN)/rackpulse up $(ARGS)

demo: .venv/.runtime  ## the same over a simulated cluster
	@exec $(BIN)/rackpulse demo $(ARGS)

kafka:  ## a local broker on 127.0.0.1:9092, in the foreground
	@exec $(PYTHON) tools/local_kafka.py $(ARGS)

s3: .venv/.runtime  ## a local S3 server on 127.0.0.1:8333, in the foreground; needs SeaweedFS
	@exec $(BIN)/python -m tools.local_s3 $(ARGS)

test: .venv/.dev  ## the quick tests; they need no root, Java or Chromium
	$(PYTEST) --numprocesses 3 -m 'not slow and not long' $(ARGS)

# More workers than cores, since many of these tests mostly wait.
test-all: .venv/.dev  ## also those with real services, browsers and whole programs; about 25 minutes
	$(PYTEST) --numprocesses 5 -m 'not long' $(ARGS)

test-long: .venv/.dev  ## what CI has no time for: more rounds of some tests, a rehearsal and two benchmarks
	$(PYTEST) --numprocesses 3 -m long $(ARGS)

test-spark: .venv/.dev  ## the manual's example for Spark; it installs Spark, and needs Java
	$(BIN)/pip install --quiet --constraint constraints.txt 'delta-spark==4.4.1'
	$(PYTEST) tests/sinks/test_other_readers.py $(ARGS)

chaos: .venv/.dev  ## 200 faults against real agents, processors and three brokers; needs root; ARGS=--bucket uses S3
	$(BIN)/python -m tests.chaos $(ARGS)

rehearsal: .venv/.dev  ## 30 eventful minutes at a small site with real Kafka and Slurm; needs root
	$(BIN)/python -m tests.rehearsal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p rackpulse -p tools -p benchmarks
	$(BIN)/lint-imports

bench: .venv/.dev  ## beside node_exporter, VictoriaMetrics and Prometheus; choose parts as ARGS="agent delays"
	$(BIN)/python -m benchmarks.costs $(ARGS)

bench-alerts: .venv/.runtime  ## the alert rules against simulated faults
	$(BIN)/python -m benchmarks.alerts $(ARGS)

bench-months: .venv/.runtime  ## 30 days of storing, compacting and expiring, accelerated
	$(BIN)/python -m benchmarks.months $(ARGS)

bench-pages: .venv/.dev  ## the dashboard's queries on a store of 256 nodes
	$(BIN)/python -m benchmarks.pages $(ARGS)

docs: .venv/.runtime  ## rewrite docs/reference/columns.md from the metric catalogue
	$(BIN)/python -m tools.column_docs > docs/reference/columns.md

pictures: .venv/.dev  ## redraw the manual's pictures from the demo; needs Chromium
	$(BIN)/python -m tools.pictures

pins:  ## pin the newest versions that pyproject.toml allows
	rm -rf build/pins && $(PYTHON) -m venv build/pins
	build/pins/bin/pip install --quiet --editable '.[dev]'
	build/pins/bin/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rackpulse needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.runtime
