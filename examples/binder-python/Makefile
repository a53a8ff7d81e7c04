PYTHON ?= python3
PROTO  := ../../sdk/proto/streamhost/binder/v1

.PHONY: setup lint

# Makes the virtual environment and the stubs.
setup: binder_pb2.py

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/installed: requirements.txt requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	@touch $@

binder_pb2.py: $(PROTO)/binder.proto .venv/installed
	.venv/bin/python -m grpc_tools.protoc -I $(PROTO) --python_out=. --pyi_out=. --grpc_python_out=. binder.proto
