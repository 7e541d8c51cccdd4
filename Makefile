PYTHON ?= python3
BIN := .venv/bin
NODE_TOOLS := $(if $(shell command -v npm),.tools/node/ready)

.PHONY: test lint tools

test: tools
	$(BIN)/pytest -n auto

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict mcpguard

tools: .venv/ready .tools/python/ready $(NODE_TOOLS)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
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
