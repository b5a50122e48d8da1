ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE $(HARDEN_CPPFLAGS) -I$(srcdir) -I$(srcdir)/runtime -I$(srcdir)/include \
	-DGCOLL_MODULEDIR='"$(pkglibdir)"' \
	-DGCOLL_LIBEXECDIR='"$(pkglibexecdir)"' -DGCOLL_SYSCONFDIR='"$(sysconfdir)/gcoll"' \
	$(HWLOC_CFLAGS) $(SODIUM_CFLAGS) $(JANSSON_CFLAGS) $(MNL_CFLAGS) $(INIH_CFLAGS) $(ELF_CFLAGS) \
	$(SLURM_CFLAGS)
common_cflags = -std=c11 -Wall -Wextra -Wshadow -Wmissing-prototypes -Wformat=2 \
	-fstack-protector-strong -fstack-clash-protection -fno-semantic-interposition
if WERROR
common_cflags += -Werror
endif
common_ldflags = -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed
AM_CFLAGS = $(common_cflags) $(SANITIZE_CFLAGS)
AM_LDFLAGS = $(common_ldflags)

# Each folder's fragment adds its files to these.
# Needs only libc, and goes into libgcoll, the plugin and every program.
base_sources =
# The rest of libgcoll.
library_sources =
# For the launch programs: what gcoll-task needs, what also needs hwloc, and the event loop.
task_sources =
place_sources =
loop_sources =

unit_tests =
CLEANFILES =
noinst_LTLIBRARIES = libstep.la
pkglib_LTLIBRARIES =
pkglibexec_PROGRAMS =

include_HEADERS = include/gcoll.h include/gcoll_bindings.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = etc/gcoll.pc
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE README.md docs examples/train.py \
	etc/common.sh etc/packages etc/plugstack.conf.d/gcoll.conf.in etc/setup tests/demo tests/run

# Its tests need the interpreter that has pytest, which may not be the first on PATH.
AM_DISTCHECK_CONFIGURE_FLAGS = PYTHON='$(PYTHON)'

# EXTRA_DIST would also take what was built in directories of the same names.
dist-hook:
	cd $(srcdir) && tar -c --exclude=__pycache__ --exclude=.deps --exclude=.libs --exclude='*.o' \
		--exclude=.dirstamp --exclude=table_scale tests/bench tests/cluster tests/releases tests/system | \
		tar -x -C $(abs_builddir)/$(distdir)

include runtime/util/util.am
include runtime/proto/proto.am
include runtime/config/config.am
include runtime/topo/topo.am
include runtime/placement/placement.am
include runtime/plan/plan.am
include runtime/launch/task/task.am
include runtime/launch/meet/meet.am
include runtime/launch/agent/agent.am
include runtime/launch/agent/bootstrap/bootstrap.am
include runtime/launch/agent/overlay/overlay.am
include runtime/launch/agent/profile/profile.am
include runtime/launch/agent/ranks/ranks.am
include runtime/launch/agent/store/store.am
include runtime/api/api.am
include runtime/core/core.am
include runtime/core/p2p/p2p.am
include runtime/core/fault/fault.am
include runtime/algo/algo.am
include runtime/reduce/reduce.am
include runtime/transport/transport.am
include runtime/transport/shm/shm.am
include runtime/transport/tcp/tcp.am
include runtime/transport/rdma/rdma.am
include runtime/transport/rdma/verbs/verbs.am
include runtime/transport/rdma/ofi/ofi.am
include runtime/gpu/gpu.am
include runtime/gpu/driver/driver.am
include runtime/gpu/staged/staged.am
include runtime/gpu/nccl/nccl.am
include runtime/nccl_net/nccl_net.am
include runtime/mpi/mpi.am
include runtime/cli/cli.am
include runtime/cli/bench/bench.am
include runtime/cli/check/check.am
include runtime/cli/doctor/doctor.am
include runtime/cli/status/status.am
include runtime/cli/stacks/stacks.am
include runtime/python/python.am
include pmix/pmix.am
include spank/spank.am

libstep_la_SOURCES = $(base_sources) $(task_start_sources)

lib_LTLIBRARIES = libgcoll.la
libgcoll_la_SOURCES = $(algo_sources) $(library_sources) $(base_sources)
# A short call passes through many small files, so they are optimised together.
libgcoll_la_CFLAGS = $(AM_CFLAGS) $(LTO_CFLAGS)
libgcoll_la_LIBADD = libreduce.la -ldl
# It is never unloaded, because it has a fork handler and may have a thread.
libgcoll_la_LDFLAGS = $(AM_LDFLAGS) -pthread -version-info 0:0:0 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/runtime/api/libgcoll.map
EXTRA_libgcoll_la_DEPENDENCIES = runtime/api/libgcoll.map

noinst_PROGRAMS = examples/hello examples/halo examples/survive examples/transpose
examples_halo_LDADD = libgcoll.la -lm
examples_transpose_LDADD = libgcoll.la
examples_survive_LDADD = libgcoll.la
examples_hello_LDADD = libgcoll.la

if LAUNCH
noinst_LTLIBRARIES += libtask.la libloop.la libplace.la
libtask_la_SOURCES = $(task_sources)
libtask_la_LIBADD = libalgo.la libstep.la $(INIH_LIBS)
libloop_la_SOURCES = $(loop_sources)
libloop_la_LIBADD = $(SODIUM_LIBS)
libplace_la_SOURCES = $(place_sources)
libplace_la_LIBADD = libtask.la $(HWLOC_LIBS) $(JANSSON_LIBS) $(MNL_LIBS)
endif

include etc/packaging.am
include tests/gpu/check.am
include tests/vm/vm.am

# `make check` runs the unit tests and the simulator. `make installcheck` runs the system tests on
# the installed product, and `make bench` the benchmarks; both need root.

if LAUNCH
include tests/engine/engine.am
include tests/unit/library.am
include tests/unit/place.am
include tests/unit/rails.am
include tests/unit/step.am
check_PROGRAMS = $(unit_tests) tests/bench/table_scale tests/sim/figures
TESTS = $(unit_tests)
LDADD = libplace.la libreduce.la $(CMOCKA_LIBS) -lm

installcheck-local:
	$(PYTHON) -B -m pytest -p no:cacheprovider -rs $(srcdir)/tests/system --prefix=$(prefix) \
		--programs=$(abs_builddir)/programs --sanitize='$(SANITIZE_CFLAGS)' $(PYTEST_FLAGS)

bench: install
	$(srcdir)/tests/bench/run --prefix $(prefix) --build $(abs_builddir)/bench $(BENCH_FLAGS)

.PHONY: bench
endif
