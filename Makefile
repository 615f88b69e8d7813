PYTHON ?= python3
BIN := .venv/bin
KILLS ?= 200
SEED ?= 0

.PHONY: setup demo test test-openmpi soak lint bench clean

setup: .venv/installed

# Builds the target's folder as an environment with its PACKAGES.
define environment
	if command -v uv >/dev/null; then \
		uv venv --allow-existing --python $(PYTHON) $(@D) && \
		uv pip install --compile-bytecode --python $(@D)/bin/python $(PACKAGES); \
	else \
		$(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install $(PACKAGES); \
	fi
	touch $@
endef

.venv/installed: PACKAGES = -e ".[local,dev]"
.venv/installed: pyproject.toml
	$(environment)
	$(BIN)/python -m compileall -q iel

# Two MPIs cannot share an environment.
.venv-openmpi/installed: PACKAGES = -e . "openmpi>=5" "pyopencl[pocl]" pytest pytest-timeout hypothesis
.venv-openmpi/installed: pyproject.toml
	$(environment)

# PoCL offers the CPU twice, as a serial and a threaded device, so the planner has a choice.
demo: setup
	POCL_DEVICES="basic pthread" $(BIN)/iel run workflows/heat.yaml

test: setup
	$(BIN)/python -m pytest

test-openmpi: setup .venv-openmpi/installed
	.venv-openmpi/bin/python -m pytest -m "openmpi or portable"

soak: setup
	$(BIN)/python -m benchmarks.soak $(KILLS) --seed $(SEED)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv .venv-openmpi runs dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache
