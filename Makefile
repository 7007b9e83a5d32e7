# Each target sets up what it needs in .venv. All it takes is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
MCP_SERVERS := .envs/mcp-servers/.ready
PYRIGHT := .envs/pyright/.ready
INSTRUMENTATIONS := .envs/instrumentations/.ready
DATA ?= ../shared/corpus
MODEL ?= local

.PHONY: demo test test-slow check docs bench eval lock

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest -m "not slow" --numprocesses auto --dist worksteal

# One at a time, since a real model takes all cores and several GB of memory.
test-slow: $(READY) $(MCP_SERVERS) $(INSTRUMENTATIONS) $(PYRIGHT)
	$(BIN)/pytest -m slow

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/check_structure.py

# A broken link or anchor fails the build.
docs: $(READY)
	$(BIN)/mkdocs build --strict
	@echo "To read it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site"

bench: $(READY)
	$(BIN)/python -m benchmarks

eval: $(READY)
	$(BIN)/python -m evals --data $(DATA) --model $(MODEL)

lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements-dev.txt

$(READY): pyproject.toml requirements-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@

# Other people's MCP servers, for the slow tests. Without npm, the tests of the filesystem server skip.
$(MCP_SERVERS): | $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)/git
	$(BIN)/uv pip install --quiet --python $(@D)/git/bin/python mcp-server-git==2026.10.19
	if command -v npm >/dev/null; then npm install --silent --no-package-lock --no-audit --no-fund \
		--prefix $(@D) @modelcontextprotocol/server-filesystem@2026.8.31 && touch $@; fi

# Microsoft publishes pyright on npm. Without npm, its test skips.
$(PYRIGHT):
	if command -v npm >/dev/null; then npm install --silent --no-package-lock --no-audit --no-fund \
		--prefix $(@D) pyright@1.1.414 && touch $@; fi

# Other people's tracing libraries, for the slow tests. They pin other versions of OpenTelemetry than ours.
$(INSTRUMENTATIONS): tests/instrumentations/pins.txt | $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip sync --quiet --python $(@D)/bin/python $<
	touch $@
