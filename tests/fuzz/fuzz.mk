# Builds the targets in the current folder; `run` calls it. A target takes from the archive only what
# it does not define itself.

top := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))/../..)
vpath %.c $(top)

libraries := hwloc jansson libsodium libmnl inih libelf
version := $(shell sed -n 's/^AC_INIT.*\[\([0-9.]*\)\].*/\1/p' $(top)/configure.ac)
CC := clang
CFLAGS := -std=c11 -O0 -gline-tables-only -Wall -Wextra -Wno-missing-field-initializers -Werror \
	-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -ffunction-sections -fdata-sections
CPPFLAGS := -MMD -MP -D_GNU_SOURCE -I$(top) -I$(top)/runtime -I$(top)/include \
	-DPACKAGE_VERSION='"$(version)"' -DGCOLL_MODULEDIR='"/nonexistent"' \
	-DGCOLL_LIBEXECDIR='"/nonexistent"' -DGCOLL_SYSCONFDIR='"/nonexistent"' \
	$(shell pkg-config --cflags $(libraries))
LDLIBS := -Wl,--gc-sections $(shell pkg-config --libs $(libraries))

patterns := $(addprefix runtime/,proto/* config/* plan/* algo/* api/* core/* core/*/* gpu/* \
		gpu/staged/* gpu/nccl/* transport/shm/* transport/tcp/* transport/rdma/* reduce/reduce) \
	runtime/util/* \
	$(addprefix runtime/launch/,task/task_start task/withdrawal \
		task/command task/resolve meet/server agent/task \
		agent/overlay/* agent/ranks/* agent/profile/* agent/store/keys agent/bootstrap/meeting \
		agent/bootstrap/interface_lists) \
	$(addprefix runtime/gpu/driver/,gpu gpu_pool loaded) \
	$(addprefix runtime/nccl_net/,connect dial flow listen monitor path sender) \
	$(addprefix runtime/topo/,gpu_visible step_cpus machine_devices machine_sysfs ports*) \
	runtime/placement/nic_share \
	$(addprefix runtime/cli/,doctor/doctor_binary doctor/doctor_plugstack doctor/doctor_slurm \
		doctor/doctor_compare \
		status/status_print status/status_report status/status_node status/status_slurm \
		stacks/python_answer stacks/stacks_fold stacks/stacks_print stacks/stacks_task) \
	spank/command_line spank/mpi_library tests/fuzz/no_kernels tests/fuzz/stepped_loop \
	tests/engine/context_fixture
# The fixture has a pool of its own, which hides nothing from ASan.
objects := $(filter-out %/pool.o,$(patsubst $(top)/%.c,%.o,$(wildcard $(patterns:%=$(top)/%.c))))
targets := $(patsubst $(top)/tests/fuzz/%_fuzz.c,%,$(wildcard $(top)/tests/fuzz/*_fuzz.c))

all: $(targets)

$(targets): %: tests/fuzz/%_fuzz.o tests/fuzz/fuzz.o gcoll.a
	$(CC) $(CFLAGS) $^ $(LDLIBS) -o $@

gcoll.a: $(objects)
	rm -f $@
	$(AR) qcs $@ $^

# Calls that would follow a path from the input go to stand-ins in the targets.
runtime/topo/machine_sysfs.o: CPPFLAGS += -Dreadlink=fuzz_readlink
runtime/cli/doctor/doctor_slurm.o: CPPFLAGS += -Dfopen=fuzz_fopen -Daccess=fuzz_access

%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

-include $(objects:.o=.d) $(wildcard tests/fuzz/*.d)
