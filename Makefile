REQUIRED_VERSION := $(file < .python-version)
PYTHON ?= python$(REQUIRED_VERSION)
# Empty if that interpreter does not run.
FOUND_VERSION := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())' 2>/dev/null)
MISSING_PYTHON := $(PYTHON) was not found. Install Python $(REQUIRED_VERSION), for example with `uv python install $(REQUIRED_VERSION)`
BIN := .venv/bin
VENV_PYTHON := $(BIN)/python$(or $(FOUND_VERSION),$(REQUIRED_VERSION))
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo install test wheel-check bench gpu-check

demo: install
	$(BIN)/spgnn-bench ablate

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

wheel-check: .venv/installed
	scripts/check-wheel $(BIN)/python

# Each script's figures go into a file of JSON lines. With DATA=PATH, that data is timed too.
BENCH ?= results/benchmarks
bench: .venv/installed-dev
	mkdir -p $(BENCH)
	$(BIN)/python benchmarks/neuron.py > $(BENCH)/neuron.jsonl
	$(BIN)/python benchmarks/data.py $(if $(DATA),"$(DATA)") > $(BENCH)/data.jsonl
	$(if $(DATA),$(BIN)/python benchmarks/data.py --checks "$(DATA)" > $(BENCH)/checks.jsonl)
	$(BIN)/python benchmarks/commands.py > $(BENCH)/commands.jsonl
	$(BIN)/python benchmarks/training.py > $(BENCH)/training-quick.jsonl
	$(BIN)/python benchmarks/training.py --profile paper > $(BENCH)/training-paper.jsonl
	$(BIN)/python benchmarks/rehearsal.py > $(BENCH)/rehearsal.jsonl
	$(if $(DATA),$(BIN)/python benchmarks/time_to_table.py "$(DATA)" --seeds 1 --baseline-seeds 1 > $(BENCH)/time-to-table.jsonl)

# This installs nothing. It uses PYTHON if that is set, or else .venv, or else the active python3.
GPU_PYTHON := $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),python3),$(PYTHON))
gpu-check:
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(GPU_PYTHON) benchmarks/gpu_check.py $(GPU_CHECK)

# --clear replaces an environment that another version of Python created.
$(VENV_PYTHON):
	$(if $(FOUND_VERSION),,$(error $(MISSING_PYTHON)))
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml $(VENV_PYTHON)
	$(PIP) --editable .
	touch $@

# The tests' reference implementations come without their dependencies, which would downgrade numpy.
.venv/installed-dev: .venv/installed
	$(PIP) --no-warn-conflicts --editable '.[dev]'
	$(PIP) --no-deps 'spikingjelly>=2' 'neurobench>=2.3' 'snntorch>=1' 'nirtorch>=2.6'
	touch $@
