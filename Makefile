# The first that is new enough: RHEL's python3 is older than the python3.12 beside it.
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null && echo $$p && break; done)
BIN := .venv/bin
# For test-real and benchmark. docs/development.md says how to make them.
LLAMA_CPP ?=
IK ?=
MODELS ?=
# For the benchmark of make gpu.
MODEL ?=
# For benchmark-search: another checkout's packaging/src, to measure its search.
SEARCH_SOURCE ?= packaging/src
# Where test-clients installs other people's programs.
CLIENTS ?= ../rigtune-clients

.PHONY: run example-rig wheel deb test test-system lint test-guest test-targets gpu test-real benchmark benchmark-library benchmark-models benchmark-overheads benchmark-prediction benchmark-scale benchmark-watching benchmark-window
.PHONY: benchmark-types benchmark-loading
.PHONY: test-arm test-clients benchmark-serving benchmark-soak
.PHONY: benchmark-cores benchmark-search benchmark-grid

run: .venv/installed
	@if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ]; then $(BIN)/rigtune; else \
		echo "There is no display, so this tunes the built-in model in the terminal."; \
		$(BIN)/rigtune tune; fi

test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-guest: .venv/installed-dev
	$(BIN)/pytest -m guest $(ARGS)

test-system: .venv/installed-dev
	$(BIN)/pytest -m system $(ARGS)

wheel: | $(BIN)/pip
	rm -rf build dist/*.whl
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .

deb: wheel
	PIP=$(BIN)/pip packaging/build-deb dist/*.whl

test-targets: .venv/installed-dev
	$(BIN)/pytest -m exhaustive $(ARGS)

test-arm: .venv/installed-dev
	$(BIN)/pytest -m arm tests/arm $(ARGS)

# Where the packages are importable already, as on a borrowed machine with no network, nothing is installed.
gpu:
	@python=$(or $(wildcard $(BIN)/python),$(PYTHON)); \
	export PYTHONPATH=packaging/src:tests$${PYTHONPATH:+:$$PYTHONPATH}; \
	$$python -c 'import rigtune.app.cli.main, rigtune.engine.checking.self_test' || \
		{ $(MAKE) .venv/installed && python=$(BIN)/python; } && \
	$$python -m rigtune check $(ARGS) $(if $(MODEL),&& $$python -m benchmarks.gpus "$(MODEL)")

test-real: .venv/installed-dev
	$(BIN)/pytest -m real_models --llama-cpp="$(LLAMA_CPP)" --ik="$(IK)" --models="$(MODELS)" $(ARGS)

example-rig: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m support.example_rig

test-clients: .venv/installed-dev
	npm install --prefix "$(CLIENTS)" @openai/codex opencode-ai
	$(BIN)/uv venv --quiet --allow-existing "$(CLIENTS)/agents"
	$(BIN)/uv pip install --quiet --python "$(CLIENTS)/agents" openai-agents
	$(BIN)/uv venv --quiet --allow-existing --python '<3.13' "$(CLIENTS)/aider"
	$(BIN)/uv pip install --quiet --python "$(CLIENTS)/aider" aider-chat
	$(BIN)/pytest -m clients tests/clients --clients="$(CLIENTS)" $(ARGS)

benchmark: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.against_peers --llama-cpp="$(LLAMA_CPP)" --ik="$(IK)" --models="$(MODELS)" $(ARGS)

benchmark-share: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.bandwidth_share $(ARGS)

benchmark-cores: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.cores $(ARGS)

benchmark-library: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.library

benchmark-prediction: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.prediction --models="$(MODELS)" $(ARGS)

benchmark-models: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.write_models "$(MODELS)"

benchmark-types: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.weight_types --llama-cpp="$(LLAMA_CPP)" --ik="$(IK)" $(ARGS)

benchmark-loading: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.loading "$(MODELS)/granite-Q4_K_M.gguf" $(ARGS)

benchmark-overheads: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.overheads "$(MODELS)/granite-Q4_K_M.gguf"

benchmark-serving: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.serving --llama-cpp="$(LLAMA_CPP)" --models="$(MODELS)" $(ARGS)

benchmark-soak: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.soak $(ARGS)

benchmark-scale: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.scale --models="$(MODELS)" $(ARGS)

benchmark-speculation: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.speculation --models="$(MODELS)" $(ARGS)

benchmark-watching: .venv/installed
	PYTHONPATH=tests xvfb-run -a -s "-screen 0 2560x1440x24" $(BIN)/python -m benchmarks.watching $(ARGS)

benchmark-window: .venv/installed
	PYTHONPATH=tests xvfb-run -a -s "-screen 0 1600x1000x24" $(BIN)/python -m benchmarks.window $(ARGS)

benchmark-search: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=$(SEARCH_SOURCE):tests $(BIN)/python -m benchmarks.search $(ARGS)

benchmark-grid: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.search_grid "$(MODELS)/granite-Q4_K_M.gguf" $(ARGS)

$(BIN)/pip:
	@[ "$$(uname -s)" = Linux ] || { echo "Rigtune needs Linux." >&2; exit 1; }
	@[ -n "$(PYTHON)" ] || { echo "Python 3.11 or later is needed: sudo dnf install python3.12, or sudo apt install" \
		"python3.11-venv. If you have one, name it: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed
