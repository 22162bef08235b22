PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
# One single-threaded process for each core. A file's tests stay together, to share fixtures.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: run test test-fast lint bench bench-host bench-diagnosis bench-features bench-harness bench-pages

run: .venv/dashboard.done
	$(BIN)/streamlit run app.py

# Browser tests run alone, as they can time out on busy cores.
test: .venv/everything.done
	$(PYTEST) --ignore tests/browser
	$(BIN)/pytest tests/browser

test-fast: .venv/everything.done
	$(PYTEST) -m "not slow"

lint: .venv/everything.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS passes options on, as in `make bench ARGS="--help"`.
bench: bench-host bench-diagnosis .venv/peers.done
	$(BIN)/python -m tests.benchmarks.speed --peers .venv/peers/bin/python $(ARGS)
	$(BIN)/python -m tests.benchmarks.interventions --peers .venv/peers/bin/python $(ARGS)

bench-host: .venv/everything.done
	$(BIN)/python -m tests.benchmarks.host $(ARGS)

bench-diagnosis: .venv/everything.done .venv/harness.done
	$(BIN)/python -m tests.benchmarks.diagnosis --python .venv/harness/bin/python $(ARGS)

bench-features: .venv/everything.done
	$(BIN)/python -m tests.benchmarks.features $(ARGS)

# MMLU is a folder with some of MMLU's *_test.csv files.
bench-harness: .venv/everything.done .venv/harness.done
	$(BIN)/python -m tests.benchmarks.harness $(MMLU) --python .venv/harness/bin/python $(ARGS)

bench-pages: .venv/everything.done
	$(BIN)/python -m tests.benchmarks.pages $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/dashboard.done: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.txt --editable .
	touch $@

.venv/everything.done: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@ .venv/dashboard.done

# Each set of peers has an environment of its own.
.venv/peers.done .venv/harness.done: .venv/%.done: tests/benchmarks/%.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/pip install --quiet --requirement $<
	touch $@
