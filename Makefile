# tasks.py does the work, and needs no make.
PYTHON ?= python3
TASKS := demo test test-slow test-gpu lint site plots benchmark-environment

.PHONY: $(TASKS) test-all test-windows

$(TASKS):
	$(PYTHON) tasks.py $@

test-all: test test-slow

test-windows:
	PYTHON=$(PYTHON) tests/windows/run
