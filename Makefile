PYTHON ?= python3
VENV ?= .venv
# Set it to nothing to take torch from the same index as everything else.
TORCH_BACKEND ?= cpu
BIN := $(VENV)/bin

.PHONY: demo test lint constraints

demo: $(VENV)/.runs
	$(BIN)/mainsight demo $(ARGS)

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadgroup $(ARGS)

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Pins the newest versions that pyproject.toml allows.
constraints: | $(VENV)/.tests
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The tests need torch. Where its CPU build can't be had, pip brings the one with 5 GB of CUDA.
$(VENV)/.torch: constraints.txt | $(BIN)/python
ifneq ($(TORCH_BACKEND),)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	-$(BIN)/uv pip install --python $(BIN)/python --torch-backend $(TORCH_BACKEND) --constraint constraints.txt torch
endif
	touch $@

$(VENV)/.runs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

$(VENV)/.tests: pyproject.toml $(VENV)/.torch
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ $(VENV)/.runs
