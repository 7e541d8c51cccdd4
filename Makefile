PYTHON ?= python3
BIN := .venv/bin
NODE_TOOLS := $(if $(shell command -v npm),.tools/node/ready)

.PHONY: test check demo lint tools

test: tools
	$(BIN)/pytest -n auto

# The tests that start few processes.
QUICK := $(wildcard tests/test_*.py) tests/protocol tests/guard tests/policy tests/detect tests/sandbox/test_names.py \
	tests/network/test_access.py tests/launch/test_parsing.py tests/transport/test_parts.py tests/app/test_startup.py \
	tests/audit/test_writer.py tests/audit/test_verify.py tests/hosts/test_jsonc.py tests/hosts/test_round_trip.py
SLOW_AMONG_QUICK := guard/test_real_clients guard/test_other_parsers detect/test_scanner detect/test_kingfisher \
	policy/test_properties policy/test_shipped

check: lint tools
	$(BIN)/pytest -n auto --quiet $(QUICK) $(SLOW_AMONG_QUICK:%=--ignore tests/%.py)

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
