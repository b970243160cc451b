PYTHON ?= python3
BIN := .venv/bin
# For test-real and benchmark. docs/development.md says how to make them.
LLAMA_CPP ?=
MODELS ?=

.PHONY: run test lint test-guest test-real benchmark benchmark-models benchmark-scale benchmark-watching

run: .venv/installed
	@if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ]; then $(BIN)/rigtune; else \
		echo "There is no display, so this tunes the built-in model in the terminal."; \
		$(BIN)/rigtune tune --budget 1m; fi

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-guest: .venv/installed-dev
	$(BIN)/pytest -m guest $(ARGS)

test-real: .venv/installed-dev
	$(BIN)/pytest -m real_models --llama-cpp="$(LLAMA_CPP)" --models="$(MODELS)" $(ARGS)

benchmark: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.against_llama_cpp --llama-cpp="$(LLAMA_CPP)" --models="$(MODELS)" $(ARGS)

benchmark-models: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.write_models "$(MODELS)"

benchmark-scale: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.scale --models="$(MODELS)" $(ARGS)

benchmark-watching: .venv/installed
	PYTHONPATH=tests xvfb-run -a -s "-screen 0 1280x720x24" $(BIN)/python -m benchmarks.watching $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name it: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed
