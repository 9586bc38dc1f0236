PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv-demo/installed
	.venv-demo/bin/tbhandler train configs/digits.ini

test: .venv/installed
	.venv/bin/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/installed
	.venv/bin/python -m benchmarks $(ARGS)

.venv-demo/installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e ".[tensorflow]"
	touch $@

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[dev]"
	touch $@
