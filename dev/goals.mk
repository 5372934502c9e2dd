# The goals for developers. Each installs what it needs; docs/development.md describes them.

export PG_CONFIG

C_FILES = $(filter-out %.pb-c.c %.pb-c.h,$(wildcard src/*/*.[ch]))
TYPED_PYTHON = $(wildcard bench demo dev)
JOBS = $(shell nproc)

# PostgreSQL's headers count as system headers, so that clang-tidy does not blame us for their macros.
TIDY_FLAGS = -Isrc -D_GNU_SOURCE -isystem $(shell $(PG_CONFIG) --includedir-server) \
	$(shell pkg-config --cflags $(LIBRARIES))

.PHONY: $(DEV_GOALS) packages lint-packages

packages:
	@dev/install-packages

lint-packages:
	@dev/install-packages clang-format clang-tidy

demo: packages
	@dev/python -m demo

test: packages
	@dev/python -m dev.run_tests $(ARGS)

test-live: packages
	@dev/python -m pytest test/live --timeout=900 -o timeout_func_only=false $(ARGS)

bench: packages
	@dev/python -m bench $(ARGS)

deb: packages
	@dev/build-deb $(EXTVERSION)

dist:
	@mkdir -p build
	git archive --prefix=rivet-$(EXTVERSION)/ --output=build/rivet-$(EXTVERSION).tar.gz HEAD

lint: lint-packages
	@clang-format --dry-run --Werror $(C_FILES)
	dev/python -m ruff format --check
	dev/python -m ruff check
	dev/python -m mypy $(TYPED_PYTHON)
	$(MAKE) --silent --always-make --jobs=$(JOBS) COPT=-Werror all
	@echo clang-tidy
	@printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P $(JOBS) -I {} clang-tidy --quiet {} -- $(TIDY_FLAGS) -fno-caret-diagnostics

format: lint-packages
	@clang-format -i $(C_FILES)
	dev/python -m ruff check --fix-only --quiet
	dev/python -m ruff format --quiet
