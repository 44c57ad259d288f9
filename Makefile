PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEIGHBOURS := $(VENV)-neighbours
OLDEST := $(VENV)-oldest
FREE_THREADED := $(VENV)-free-threaded
AZURITE := .venv-azurite
JOBS ?= -n 2

.PHONY: demo test test-neighbours test-devices test-oldest test-free-threaded test-install test-release soak docs lint format bench clean

demo: $(VENV)/.base
	$(BIN)/python examples/train_digits.py

test: $(VENV)/.test $(AZURITE)/.installed
	$(BIN)/python -m pytest -q $(JOBS) $(ARGS)

# The suites that run in all three environments.
CORE := tests/calls tests/dataset/test_iteration.py tests/dataset/test_signals.py \
	tests/dataset/test_sources.py tests/elements tests/ops tests/runtime/test_cancelled_tasks.py \
	tests/runtime/test_internal_errors.py tests/service/test_batcher.py \
	tests/service/test_runners.py tests/stages tests/stored tests/test_docs.py tests/test_examples.py
# The other suites that call a dependency.
FORMATS := tests/cli tests/formats tests/plan tests/service/test_ray.py tests/storage \
	tests/jobs/test_parts.py tests/jobs/test_writers.py

# In an environment like a user's, with its packages imported first.
test-neighbours: $(NEIGHBOURS)/.installed
	$(NEIGHBOURS)/bin/python -m pytest -q $(JOBS) -p imported_first tests/neighbours $(CORE) \
		tests/formats/test_parquet.py $(ARGS)

test-devices: test-neighbours

# With the oldest version of each dependency that pyproject.toml allows. The slowest Ray suite is left out.
test-oldest: $(OLDEST)/.installed $(AZURITE)/.installed
	$(OLDEST)/bin/python -m pytest -q $(JOBS) tests/oldest $(CORE) $(FORMATS) \
		--deselect 'tests/service/test_ray.py::test_on_a_cluster[saved_on_ray.py]' $(ARGS)

# On a Python without the GIL: the suites in which threads matter. SUITES=tests runs all.
FREE_THREADED_PYTHON ?= python3.14t
SUITES ?= tests/test_free_threading.py tests/autotune/test_advice.py tests/base \
	tests/calls/test_getitems.py tests/calls/test_map.py tests/calls/test_processes.py \
	tests/dataset/test_iteration.py tests/dataset/test_sources.py tests/formats/test_tfrecord.py \
	tests/ops/test_batch.py tests/ops/test_interleave.py tests/ops/test_nothing_lost.py \
	tests/runtime tests/stages/test_chaos.py
test-free-threaded: $(FREE_THREADED)/.installed
	$(FREE_THREADED)/bin/python -m pytest -q $(JOBS) $(SUITES) $(ARGS)

# Builds the package, and installs it in every way for each of PYTHONS.
PYTHONS ?= $(PYTHON)
test-install: $(VENV)/.lint
	$(BIN)/python scripts/check_install.py $(PYTHONS)

# The first release's tests, from git history, on today's package.
test-release: $(VENV)/.test
	$(BIN)/python scripts/check_release.py $(JOBS) $(ARGS)

# About two core-hours. SEEDS=17:18 repeats one run.
SEEDS ?= 0:10000
soak: $(VENV)/.test
	CHAOS_SEEDS=$(SEEDS) $(BIN)/python -m pytest -q $(JOBS) tests/stages/test_chaos.py \
		tests/stages/test_job_chaos.py tests/ops/test_rollout_properties.py $(ARGS)
	HYPOTHESIS_PROFILE=long $(BIN)/python -m pytest -q $(JOBS) --timeout 0 \
		tests/optimizer/test_random_pipelines.py

# Writes build/site. A broken link or anchor is an error.
docs: $(VENV)/.docs
	$(BIN)/python scripts/write_reference.py
	$(BIN)/sphinx-build -q -E -W --keep-going -c docs . build/site

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(VENV)/.lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Installs the peers in environments of their own, under bench/.work.
bench: $(VENV)/.test $(NEIGHBOURS)/.installed
	$(BIN)/python bench/compare.py $(ARGS)
	$(BIN)/python bench/feeds_beside_peers.py $(ARGS)
	$(BIN)/python bench/behaviour.py $(ARGS)
	$(BIN)/python bench/tuning.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python bench/tuning.py --busy)
	$(BIN)/python bench/rewrites.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python bench/serving.py)
	$(if $(ARGS),,$(BIN)/python bench/stores.py)
	$(if $(ARGS),,$(BIN)/python bench/parquet.py)
	$(if $(ARGS),,-$(BIN)/python bench/scaling.py)
	$(if $(ARGS),,$(BIN)/python bench/feed.py)
	$(if $(ARGS),,$(BIN)/python bench/images.py)
	$(if $(ARGS),,$(BIN)/python bench/rollouts.py)
	$(if $(ARGS),,$(BIN)/python bench/workers.py)
	$(if $(ARGS),,$(BIN)/python bench/jobs.py)
	$(if $(ARGS),,$(NEIGHBOURS)/bin/python bench/dataloader.py)
	$(if $(ARGS),,$(BIN)/python bench/rate_limits.py)

clean:
	rm -rf $(VENV) $(NEIGHBOURS) $(OLDEST) $(FREE_THREADED) $(AZURITE) bench/.work build

$(BIN)/python $(NEIGHBOURS)/bin/python $(OLDEST)/bin/python: %/bin/python:
	$(PYTHON) -m venv $*

$(FREE_THREADED)/bin/python:
	$(FREE_THREADED_PYTHON) -m venv $(FREE_THREADED)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

# Azure's emulator. Without npm, the tests that need it are skipped.
$(AZURITE)/.installed:
	if command -v npm; then npm install --silent --prefix $(AZURITE) azurite@3 && touch $@; fi

$(NEIGHBOURS)/.installed: pyproject.toml | $(NEIGHBOURS)/bin/python
	$(NEIGHBOURS)/bin/python -m pip install -q -e '.[test-neighbours]'
	touch $@

$(FREE_THREADED)/.installed: pyproject.toml | $(FREE_THREADED)/bin/python
	$(FREE_THREADED)/bin/python -m pip install -q -e '.[test-free-threaded]'
	touch $@

$(OLDEST)/.installed: pyproject.toml scripts/floors.py | $(OLDEST)/bin/python
	$(OLDEST)/bin/python scripts/floors.py > $(OLDEST)/floors.txt
	$(OLDEST)/bin/python -m pip install -q -c $(OLDEST)/floors.txt -e '.[test]'
	touch $@
