PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-devices test-install soak lint format bench clean

demo: $(VENV)/.base
	$(BIN)/python examples/train_digits.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q $(ARGS)

test-devices: $(VENV)/.test-devices
	$(BIN)/python -m pytest -q tests/devices/test_*.py $(ARGS)

# Builds the package, and installs it in every way for each of PYTHONS.
PYTHONS ?= $(PYTHON)
test-install: $(VENV)/.lint
	$(BIN)/python scripts/check_install.py $(PYTHONS)

# About two hours. SEEDS=17:18 repeats one run.
SEEDS ?= 0:10000
soak: $(VENV)/.test
	CHAOS_SEEDS=$(SEEDS) $(BIN)/python -m pytest -q tests/test_chaos.py $(ARGS)
	HYPOTHESIS_PROFILE=long $(BIN)/python -m pytest -q --timeout 0 tests/test_random_pipelines.py

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(VENV)/.lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Installs the peers in environments of their own, under bench/.work.
bench: $(VENV)/.test
	$(BIN)/python bench/compare.py $(ARGS)
	$(BIN)/python bench/behaviour.py $(ARGS)
	$(BIN)/python bench/tuning.py $(ARGS)
	$(BIN)/python bench/rewrites.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python bench/serving.py)
	$(if $(ARGS),,$(BIN)/python bench/stores.py)

clean:
	rm -rf $(VENV) bench/.work

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.test-devices $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
