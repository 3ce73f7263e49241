PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt --editable
# Modules are compiled as they are first imported, which is far quicker than compiling all of them.
unexport PYTHONDONTWRITEBYTECODE
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
APT_GET := $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get -y --no-install-recommends

# The programs that the tests need and this machine lacks, by their Debian names.
MISSING := $(strip \
	$(if $(shell command -v chromium || command -v google-chrome),,chromium) \
	$(if $(shell command -v pg_ctl)$(wildcard /usr/lib/postgresql/*/bin/pg_ctl),,postgresql) \
	$(if $(wildcard /usr/sbin/nginx),,nginx-light) \
	$(if $(shell command -v dciodvfy),,dicom3tools) \
	$(if $(shell command -v ip),,iproute2))

ORTHANC := .venv/orthanc
# By default, malloc returns each large tensor to the kernel, and the next one page-faults again.
MALLOC_TUNABLES := glibc.malloc.mmap_threshold=1073741824:glibc.malloc.trim_threshold=1073741824:glibc.malloc.hugetlb=1

.PHONY: run test mypy pytest programs orthanc unpack-orthanc

run: .venv/installed
	$(BIN)/annotator up --demo

test: .venv/installed-for-tests programs orthanc
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(MAKE) --jobs=2 --no-print-directory mypy pytest

# It takes minutes on one core, so it runs beside the tests, in the time that they spend waiting.
mypy:
	nice $(BIN)/mypy

pytest:
	OMP_NUM_THREADS=1 GLIBC_TUNABLES=$(MALLOC_TUNABLES) \
		$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

$(BIN)/uv: .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install uv

.venv/installed: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/installed-for-tests: $(BIN)/uv pyproject.toml constraints.txt
	$(INSTALL) '.[dev,ray]'
	touch $@ .venv/installed

programs:
ifneq ($(MISSING),)
	$(AS_ROOT) apt-get update
	$(APT_GET) install $(MISSING)
endif

# Installing Orthanc's packages would start a PACS on every network interface, and again at each
# boot. So they are only unpacked, and the libraries that they depend on are installed.
orthanc: $(BIN)/uv programs
	$(ORTHANC)/usr/sbin/Orthanc --version >/dev/null 2>&1 || $(MAKE) unpack-orthanc

unpack-orthanc:
	rm -rf $(ORTHANC) && mkdir $(ORTHANC)
	$(AS_ROOT) apt-get update
	cd $(ORTHANC) && apt-get download orthanc orthanc-dicomweb
	$(APT_GET) satisfy "$$(for package in $(ORTHANC)/*.deb; do dpkg-deb --field $$package Depends; done \
		| tr , '\n' | grep '^ *lib' | paste -sd,)"
	for package in $(ORTHANC)/*.deb; do dpkg-deb --extract $$package $(ORTHANC) || exit; done
