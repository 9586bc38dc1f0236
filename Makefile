PYTHON ?= python3

.PHONY: demo test test-oldest lint bench

demo: .venv-demo/installed
	.venv-demo/bin/tbhandler train configs/digits.ini

test: .venv/installed
	.venv/bin/pytest -q -n 2 --dist loadfile

# The selection leaves out Keras's other back ends. USE_TF=0 keeps Transformers 4 from needing Keras 2.
test-oldest: .venv-oldest/installed
	USE_TF=0 .venv-oldest/bin/pytest -q -n 2 --dist loadfile -k "not other_back_ends and not jax_hosts" \
		$(addprefix tests/,common config engine handler integrations protocol reading runs summaries tensors writing)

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

.venv-oldest/installed: setup.cfg tests/oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q -r tests/oldest.txt -e ".[tensorflow,lightning,ignite,transformers,tables]"
	touch $@
