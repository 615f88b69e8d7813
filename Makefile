PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint bench clean

setup: .venv/installed

.venv/installed: pyproject.toml
	if command -v uv >/dev/null; then \
		uv venv --allow-existing --python $(PYTHON) .venv && \
		uv pip install --compile-bytecode --python $(BIN)/python -e ".[local,dev]"; \
	else \
		$(PYTHON) -m venv .venv && $(BIN)/python -m pip install -e ".[local,dev]"; \
	fi
	touch $@

# PoCL offers the CPU twice, as a serial and a threaded device, so the planner has a choice.
demo: setup
	POCL_DEVICES="basic pthread" $(BIN)/iel run workflows/heat.yaml

test: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv runs dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache
