PYTHON ?= python3
BIN := .venv/bin
NODE_TOOLS := $(if $(shell command -v npm),.tools/node/ready)

.PHONY: test demo lint tools

test: tools
	$(BIN)/pytest -n auto

demo: .venv/installed .tools/python/ready
	@$(BIN)/python docs/demo.py .tools/python/bin/mcp-server-git

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict mcpguard
	$(BIN)/lint-imports

tools: .venv/ready .tools/python/ready $(NODE_TOOLS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/ready: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.tools/python/ready: tests/e2e/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

.tools/node/ready: tests/e2e/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-package-lock
	touch $@

-include tests/*/*.mk
