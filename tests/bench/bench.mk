.PHONY: bench

bench: tools .tools/peers/ready
	$(BIN)/python -m tests.bench $(ONLY)

.tools/peers/ready: tests/bench/bench.mk
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet mcp-firewall==0.1.0
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-package-lock @anthropic-ai/sandbox-runtime@0.0.84
	touch $@
