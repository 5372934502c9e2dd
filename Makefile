EXTENSION = rivet
MODULE_big = rivet
EXTVERSION = $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" rivet.control)
DATA_built = sql/rivet--$(EXTVERSION).sql
REGRESS = $(basename $(notdir $(wildcard expected/*.out)))

PROTOS = $(wildcard src/*/*.proto)
GENERATED = $(PROTOS:.proto=.pb-c.c) $(PROTOS:.proto=.pb-c.h)
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*/*.c) $(PROTOS:.proto=.pb-c.c)))
EXTRA_CLEAN = $(GENERATED) .deps

LIBRARIES = libcurl libnghttp2 jansson libprotobuf-c openssl libzstd
PG_CPPFLAGS = -Isrc $(shell pkg-config --cflags $(LIBRARIES))
PG_CFLAGS = -fno-semantic-interposition
SHLIB_LINK = $(shell pkg-config --libs $(LIBRARIES)) -Wl,--version-script=src/exports.map

PG_CONFIG ?= pg_config

# The JIT has nothing to inline from here, so do not ask for clang.
override with_llvm = no

# These goals install PGXS if it is missing, so they must work without it.
DEV_GOALS = demo test test-live bench lint format deb dist
ifneq ($(filter $(DEV_GOALS),$(MAKECMDGOALS)),)
include dev/goals.mk
else
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(DATA_built): $(sort $(wildcard sql/parts/*.sql))
	cat $^ >$@

%.pb-c.c %.pb-c.h: %.proto
	protoc-c --proto_path=src --c_out=src $<

$(OBJS): | $(GENERATED) .deps
$(OBJS): override CFLAGS += -MMD -MP -MF .deps/$(subst /,_,$@).d

.deps:
	mkdir -p $@

-include $(wildcard .deps/*.d)
endif
