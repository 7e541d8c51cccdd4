.PHONY: fuzz

# make fuzz SECONDS=600 TARGETS="session logs"
SECONDS = 60

fuzz: .venv/ready
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz --seconds $(SECONDS) $(TARGETS)
