PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-devices lint format bench clean

demo: $(VENV)/.base
	$(BIN)/python examples/train_digits.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q $(ARGS)

test-devices: $(VENV)/.test-devices
	$(BIN)/python -m pytest -q tests/devices/test_devices.py $(ARGS)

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
