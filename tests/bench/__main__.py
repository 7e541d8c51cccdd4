"""`make bench`, or `make bench ONLY="latency startup"`."""

import runpy
import sys

for name in sys.argv[1:] or ["latency", "startup", "download", "http", "scaling", "logs"]:
    print(f"## {name}\n", flush=True)
    sys.argv = [name]
    runpy.run_module(f"tests.bench.{name}", run_name="__main__")
