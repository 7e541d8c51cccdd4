# The conformance suite and the Inspector need Node 22. An older or missing node is replaced with conda-forge's.
NODE22 := .tools/node22/bin/node
SYSTEM_NODE22 := $(shell node -e 'parseInt(process.versions.node) >= 22 && console.log(process.execPath)' 2>/dev/null)
MCP_VERSION := 2.4.1

ifneq ($(SYSTEM_NODE22)$(shell command -v micromamba),)
tools: .tools/conformance/ready .tools/reference/ready
endif

$(NODE22):
ifneq ($(SYSTEM_NODE22),)
	mkdir -p $(@D)
	ln -s $(SYSTEM_NODE22) $@
else
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/node22 --channel conda-forge nodejs=22
endif

define install-with-node22
	mkdir -p $(@D)
	cp $< $(@D)
	PATH="$(CURDIR)/.tools/node22/bin:$$PATH" npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-package-lock
	touch $@
endef

.tools/conformance/ready: tests/transport/package.json | $(NODE22)
	$(install-with-node22)

# The suite's reference server is an example in the SDK's source distribution.
.tools/reference/ready: | .venv/ready
	mkdir -p $(@D)
	$(BIN)/pip download --quiet --no-deps --no-binary mcp --dest $(@D) mcp==$(MCP_VERSION)
	tar --extract --file $(@D)/mcp-$(MCP_VERSION).tar.gz --directory $(@D) --strip-components 4 \
		mcp-$(MCP_VERSION)/examples/servers/everything-server
	touch $@

# The peer that tests/bench/http.py compares `serve` with.
.tools/mcp-proxy/ready: tests/transport/mcp-proxy.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

bench: .tools/mcp-proxy/ready
