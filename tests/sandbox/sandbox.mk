ifneq ($(NODE_TOOLS),)
tools: .tools/runtimes/ready
endif

# Each of these packages brings its program in a dependency for this machine.
.tools/runtimes/ready: tests/sandbox/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-package-lock
	touch $@
