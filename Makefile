# Shortcuts for the commands in the README and in .ci/run.
.PHONY: demo test lint benchmarks

demo:
	./run demo

test:
	./run test

lint:
	./run lint

benchmarks:
	./run benchmarks
