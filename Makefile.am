ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE $(HARDEN_CPPFLAGS) -I$(srcdir) -I$(srcdir)/runtime -I$(srcdir)/include \
	-DGCOLL_MODULEDIR='"$(pkglibdir)"' \
	-DGCOLL_LIBEXECDIR='"$(pkglibexecdir)"' -DGCOLL_SYSCONFDIR='"$(sysconfdir)/gcoll"' \
	$(HWLOC_CFLAGS) $(SODIUM_CFLAGS) $(JANSSON_CFLAGS) $(MNL_CFLAGS) $(SLURM_CFLAGS)
common_cflags = -std=c11 -Wall -Wextra -Wshadow -Wmissing-prototypes -Wformat=2 \
	-fstack-protector-strong -fstack-clash-protection -fno-semantic-interposition
if WERROR
common_cflags += -Werror
endif
common_ldflags = -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed
AM_CFLAGS = $(common_cflags) $(SANITIZE_CFLAGS)
AM_LDFLAGS = $(common_ldflags)

step_sources = \
	runtime/step/activity.h runtime/step/algorithm_names.c runtime/step/algorithm_names.h \
	runtime/step/bits.h runtime/step/bounds.h runtime/step/card.c runtime/step/card.h \
	runtime/step/command.c runtime/step/command.h \
	runtime/step/clock.h runtime/step/close_failing.h runtime/step/error.c \
	runtime/step/error.h runtime/step/exported.c runtime/step/exported.h \
	runtime/step/forwarded.h runtime/step/frame.h runtime/step/journal.h runtime/step/mesh.c \
	runtime/step/mesh.h runtime/step/message.c runtime/step/message.h runtime/step/policy.c \
	runtime/step/policy.h runtime/step/rail_filter.c runtime/step/rail_filter.h \
	runtime/step/rank_list.c runtime/step/rank_list.h runtime/step/sealed.c \
	runtime/step/sealed.h runtime/step/settings.c runtime/step/settings.h \
	runtime/step/shared.h runtime/step/snapshot.h runtime/step/spawn.c runtime/step/spawn.h \
	runtime/step/table.c runtime/step/table.h runtime/step/table_check.c \
	runtime/step/table_check.h runtime/step/task_start.c runtime/step/task_start.h \
	runtime/step/tcp_port.c runtime/step/tcp_port.h runtime/step/text.c runtime/step/text.h

algo_sources = \
	runtime/algo/algorithm.c runtime/algo/algorithm.h runtime/algo/allreduce.c \
	runtime/algo/alltoall_bundled.c runtime/algo/blocks_direct.c \
	runtime/algo/blocks_logarithmic.c runtime/algo/blocks_ring.c runtime/algo/choice.c \
	runtime/algo/choice.h runtime/algo/layout.c runtime/algo/layout.h \
	runtime/algo/point_to_point.c runtime/algo/rooted.c runtime/algo/schedule.h \
	runtime/algo/tree.c runtime/algo/tree.h

comm_sources = \
	runtime/comm/agent_line.c runtime/comm/agent_line.h runtime/comm/audit.c \
	runtime/comm/descriptors.c runtime/comm/descriptors.h \
	runtime/comm/history.h runtime/comm/mismatch.c runtime/comm/mismatch.h \
	runtime/comm/call.c runtime/comm/call.h runtime/comm/collectives.c runtime/comm/comm.c \
	runtime/comm/comm.h runtime/comm/deadline.c runtime/comm/deadline.h \
	runtime/comm/showing.c runtime/comm/showing.h runtime/comm/failure.c runtime/comm/failure.h runtime/comm/inspect.c \
	runtime/comm/inspect.h runtime/comm/lane.c runtime/comm/lane.h runtime/comm/lane_store.c \
	runtime/comm/last_error.c runtime/comm/last_error.h runtime/comm/notice.c \
	runtime/comm/notice.h runtime/comm/overlap.c runtime/comm/overlap.h runtime/comm/peer.c \
	runtime/comm/peer.h runtime/comm/policy.c runtime/comm/policy.h runtime/comm/pool.c \
	runtime/comm/pool.h runtime/comm/prebuilt.c runtime/comm/progress.c \
	runtime/comm/progress.h runtime/comm/request.c runtime/comm/request.h \
	runtime/comm/runtime.c runtime/comm/runtime.h runtime/comm/subset.c \
	runtime/comm/transfer.c runtime/comm/transfer.h runtime/comm/transfer_parts.h \
	runtime/comm/transfer_receive.c runtime/comm/transfer_send.c

transport_sources = \
	runtime/transport/rail_rate.c runtime/transport/rail_rate.h runtime/transport/shm.c \
	runtime/transport/shm.h runtime/transport/shm_copy.c runtime/transport/shm_copy.h \
	runtime/transport/stream.h runtime/transport/tcp.c runtime/transport/tcp.h \
	runtime/transport/tcp_link.h runtime/transport/tcp_receive.c \
	runtime/transport/tcp_send.c runtime/transport/transport.h

cli_sources = \
	runtime/cli/bench.c runtime/cli/cli.c runtime/cli/cli.h runtime/cli/main.c \
	runtime/cli/plan.c runtime/cli/run.c runtime/cli/status.c runtime/cli/status.h \
	runtime/cli/status_node.c runtime/cli/status_print.c runtime/cli/status_report.c runtime/cli/status_slurm.c \
	runtime/cli/status_command.c runtime/cli/sweep.c runtime/cli/tune.c \
	runtime/cli/workload.c runtime/cli/workload.h

include runtime/agent/agent.am
include runtime/place/place.am
include spank/spank.am

# The fragments add to these.
unit_tests =
CLEANFILES =
pkglib_LTLIBRARIES =
pkglibexec_PROGRAMS =

include_HEADERS = include/gcoll.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = etc/gcoll.pc
EXTRA_DIST = CHANGELOG.md LICENSE README.md docs examples/train.py runtime/comm/libgcoll.map spank/plugin.map \
	etc/common.sh etc/packages etc/plugstack.conf.d/gcoll.conf.in etc/setup tests/demo tests/run

# Its tests need the interpreter that has pytest, which may not be the first on PATH.
AM_DISTCHECK_CONFIGURE_FLAGS = PYTHON='$(PYTHON)'

# EXTRA_DIST would also take what was built in directories of the same names.
dist-hook:
	cd $(srcdir) && tar -c --exclude=__pycache__ --exclude=.deps --exclude=.libs --exclude='*.o' \
		--exclude=.dirstamp --exclude=table_scale tests/bench tests/cluster tests/system | \
		tar -x -C $(abs_builddir)/$(distdir)

# The library

noinst_LTLIBRARIES = libstep.la libalgo.la libreduce.la
libstep_la_SOURCES = $(step_sources)
libalgo_la_SOURCES = $(algo_sources)

kernel_cflags = $(AM_CFLAGS) -ftree-vectorize $(VECTOR_CFLAGS) -funroll-loops -fno-trapping-math
libreduce_la_SOURCES = runtime/device/reduce.c runtime/device/reduce.h runtime/device/kernels.c \
	runtime/device/half.h runtime/device/partial.h
libreduce_la_CFLAGS = $(kernel_cflags)
if X86_64
noinst_LTLIBRARIES += libavx2.la libavx512.la
libreduce_la_LIBADD = libavx2.la libavx512.la
libavx2_la_SOURCES = runtime/device/kernels.c
libavx2_la_CFLAGS = $(kernel_cflags) -DKERNELS_AVX2 -mavx2 -mf16c
libavx512_la_SOURCES = runtime/device/kernels.c
libavx512_la_CFLAGS = $(kernel_cflags) -DKERNELS_AVX512 -mavx512bw -mavx512dq -mavx512vl -mf16c
endif

lib_LTLIBRARIES = libgcoll.la
libgcoll_la_SOURCES = $(algo_sources) $(comm_sources) $(transport_sources) \
	runtime/step/algorithm_names.c runtime/step/error.c runtime/step/mesh.c \
	runtime/step/message.c runtime/step/rank_list.c runtime/step/table.c \
	runtime/step/table_check.c runtime/step/table_check.h runtime/step/text.c
# A short call passes through many small files, so they are optimised together.
libgcoll_la_CFLAGS = $(AM_CFLAGS) $(LTO_CFLAGS)
libgcoll_la_LIBADD = libreduce.la
# It is never unloaded, because it has a fork handler and may have a thread.
libgcoll_la_LDFLAGS = $(AM_LDFLAGS) -pthread -version-info 0:0:0 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/runtime/comm/libgcoll.map
EXTRA_libgcoll_la_DEPENDENCIES = runtime/comm/libgcoll.map

noinst_PROGRAMS = examples/hello examples/halo examples/transpose
examples_halo_LDADD = libgcoll.la -lm
examples_transpose_LDADD = libgcoll.la
examples_hello_LDADD = libgcoll.la

# The launch programs

if LAUNCH
noinst_LTLIBRARIES += libtask.la libloop.la libplace.la
libtask_la_SOURCES = runtime/place/site.c runtime/place/site.h runtime/place/gpu_id.h \
	runtime/place/gpu_visible.c runtime/place/gpu_visible.h runtime/place/machine_file.c \
	runtime/place/machine_file.h runtime/place/foreign_setting.c runtime/place/foreign_setting.h
libtask_la_LIBADD = libstep.la
libloop_la_SOURCES = runtime/agent/loop.c runtime/agent/loop.h runtime/agent/wire.c \
	runtime/agent/wire.h runtime/agent/meeting_record.c runtime/agent/meeting_record.h \
	runtime/agent/node_list.c runtime/agent/node_list.h
libloop_la_LIBADD = $(SODIUM_LIBS)
libplace_la_SOURCES = $(place_sources)
libplace_la_LIBADD = libtask.la $(HWLOC_LIBS) $(JANSSON_LIBS) $(MNL_LIBS)

pkglibexec_PROGRAMS += gcoll-agent gcoll-task
gcoll_agent_SOURCES = $(agent_sources)
gcoll_agent_LDADD = libloop.la libplace.la $(SODIUM_LIBS)
gcoll_task_SOURCES = runtime/agent/task_main.c runtime/agent/terms.c runtime/agent/terms.h
gcoll_task_LDADD = libtask.la

bin_PROGRAMS = gcoll
gcoll_SOURCES = $(cli_sources)
gcoll_LDADD = libplace.la libreduce.la libgcoll.la -lm

if SLURM
pkglibexec_PROGRAMS += gcoll-meet gcoll-pmix
gcoll_meet_SOURCES = runtime/agent/meet_main.c runtime/agent/meet_roll.c runtime/agent/meet_roll.h
gcoll_meet_LDADD = libloop.la libstep.la
gcoll_pmix_SOURCES = pmix/exchange.c
gcoll_pmix_CPPFLAGS = $(AM_CPPFLAGS) $(PMIX_CFLAGS:-I%=-isystem %)
gcoll_pmix_LDADD = libstep.la $(PMIX_LIBS)

# The plugin has its own copies, because it is loaded by programs that have no sanitizers.
slurmdir = $(libdir)/slurm
slurm_LTLIBRARIES = spank_gcoll.la
spank_gcoll_la_SOURCES = $(spank_sources) $(step_sources)
spank_gcoll_la_CFLAGS = $(common_cflags) -Wno-missing-prototypes -ffunction-sections
# Not every Slurm program that loads it has every function that it calls, so binding is lazy.
spank_gcoll_la_LDFLAGS = -module -avoid-version -Wl,-z,relro,-z,noexecstack,--gc-sections \
	-Wl,--version-script=$(srcdir)/spank/plugin.map
spank_gcoll_la_LIBADD = -ldl
EXTRA_spank_gcoll_la_DEPENDENCIES = spank/plugin.map

plugstackdir = $(pkgdatadir)/plugstack.conf.d
plugstack_DATA = etc/plugstack.conf.d/gcoll.conf
CLEANFILES += $(plugstack_DATA)
etc/plugstack.conf.d/gcoll.conf: etc/plugstack.conf.d/gcoll.conf.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed 's|@libdir[@]|$(libdir)|' $< >$@
endif
endif

include runtime/transport/fabric.am
include runtime/device/gpu.am
include runtime/python/python.am
include runtime/place/site.am
include runtime/cli/doctor.am
include etc/packaging.am

# `make check` runs the unit tests and the simulator. `make installcheck` runs the system tests on
# the installed product, and `make bench` the benchmarks; both need root.

if LAUNCH
include tests/unit/library.am
include tests/unit/place.am
include tests/unit/rails.am
include tests/unit/step.am
check_PROGRAMS = $(unit_tests) tests/bench/table_scale tests/sim/figures
TESTS = $(unit_tests)
LDADD = libplace.la libalgo.la libreduce.la $(CMOCKA_LIBS) -lm

installcheck-local:
	$(PYTHON) -B -m pytest -p no:cacheprovider -rs $(srcdir)/tests/system --prefix=$(prefix) \
		--programs=$(abs_builddir)/programs --sanitize='$(SANITIZE_CFLAGS)' $(PYTEST_FLAGS)

bench: install
	$(srcdir)/tests/bench/run --prefix $(prefix) --build $(abs_builddir)/bench $(BENCH_FLAGS)

.PHONY: bench
endif
