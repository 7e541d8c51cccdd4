.PHONY: bench-logs

bench-logs: .venv/ready
	$(BIN)/python -m tests.bench.logs
