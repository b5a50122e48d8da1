/* The MPI functions that libgcoll-mpi defines, and those that it only calls. One declaration serves
 * every ABI, because a handle travels in a machine word whether it is an int or a pointer.
 *
 * A row of MPI_DEFINED has the name, the parameters, the arguments, and an expression for entry.c
 * that serves the call or gives LEFT_TO_MPI. */
#pragma once

#include <stdint.h>

/* From a caller whose handles are ints, the upper half is junk: see handle_clean(). */
typedef uintptr_t mpi_handle;

enum {
    MPI_SUCCESS = 0,
    MPI_UNDEFINED = -32766,
    LEFT_TO_MPI = -1 /* no error code of MPI's is negative */
};

/* clang-format off */
#define LIST(...) __VA_ARGS__

/* A collective with a persistent form, which Open MPI 4 has under MPIX. */
#define WITH_INIT(F, name, c, parameters, arguments, call, run) \
    F(MPI_##name##c, (LIST parameters), (LIST arguments), run(call)) \
    F(MPI_##name##_init##c, (LIST parameters, mpi_handle info, void *request), \
      (LIST arguments, info, request), persistent_make(call, request)) \
    EXTENSION##c(F(MPIX_##name##_init, (LIST parameters, mpi_handle info, void *request), \
                   (LIST arguments, info, request), persistent_make(call, request)))
#define EXTENSION(row) row
#define EXTENSION_c(row)

#define CALL(kind, ...) (&(const struct mpi_call){ CALL_##kind, comm, __VA_ARGS__ })
#define BLOCKS_CALL(kind, ...) \
    CALL(kind, .in = { in, in_type, in_count }, .out = { out, out_type, out_count }, __VA_ARGS__)
#define REDUCTION_CALL(kind, ...) \
    CALL(kind, .in = { in, type, count }, .out = { out, type, count }, .op = op, __VA_ARGS__)

#define BLOCKS_PARAMETERS(count_type) \
    void *in, count_type in_count, mpi_handle in_type, void *out, count_type out_count, \
    mpi_handle out_type
#define BLOCKS_ARGUMENTS in, in_count, in_type, out, out_count, out_type
#define REDUCTION_PARAMETERS(count_type) \
    void *in, void *out, count_type count, mpi_handle type, mpi_handle op
#define REDUCTION_ARGUMENTS in, out, count, type, op
#define ALLREDUCE_RUN(...) allreduce_run(REDUCTION_ARGUMENTS, comm)

/* `c` is empty, or _c for the large-count forms. */
#define MPI_COLLECTIVES(F, c, count_type) \
    WITH_INIT(F, Bcast, c, \
      (void *out, count_type count, mpi_handle type, int root, mpi_handle comm), \
      (out, count, type, root, comm), CALL(BCAST, .out = { out, type, count }, .root = root), \
      collective_run) \
    WITH_INIT(F, Allreduce, c, (REDUCTION_PARAMETERS(count_type), mpi_handle comm), \
      (REDUCTION_ARGUMENTS, comm), REDUCTION_CALL(ALLREDUCE, ), ALLREDUCE_RUN) \
    WITH_INIT(F, Allgather, c, (BLOCKS_PARAMETERS(count_type), mpi_handle comm), \
      (BLOCKS_ARGUMENTS, comm), BLOCKS_CALL(ALLGATHER, ), collective_run) \
    WITH_INIT(F, Alltoall, c, (BLOCKS_PARAMETERS(count_type), mpi_handle comm), \
      (BLOCKS_ARGUMENTS, comm), BLOCKS_CALL(ALLTOALL, ), collective_run) \
    F(MPI_Reduce##c, (REDUCTION_PARAMETERS(count_type), int root, mpi_handle comm), \
      (REDUCTION_ARGUMENTS, root, comm), collective_run(REDUCTION_CALL(REDUCE, .root = root))) \
    F(MPI_Reduce_scatter_block##c, (REDUCTION_PARAMETERS(count_type), mpi_handle comm), \
      (REDUCTION_ARGUMENTS, comm), collective_run(REDUCTION_CALL(REDUCE_SCATTER_BLOCK, ))) \
    F(MPI_Gather##c, (BLOCKS_PARAMETERS(count_type), int root, mpi_handle comm), \
      (BLOCKS_ARGUMENTS, root, comm), collective_run(BLOCKS_CALL(GATHER, .root = root))) \
    F(MPI_Scatter##c, (BLOCKS_PARAMETERS(count_type), int root, mpi_handle comm), \
      (BLOCKS_ARGUMENTS, root, comm), collective_run(BLOCKS_CALL(SCATTER, .root = root))) \
    F(MPI_Allgatherv##c, \
      (void *in, count_type in_count, mpi_handle in_type, void *out, const void *counts, \
       const void *offsets, mpi_handle out_type, mpi_handle comm), \
      (in, in_count, in_type, out, counts, offsets, out_type, comm), \
      collective_run(CALL(ALLGATHERV, .in = { in, in_type, in_count }, \
                          .out = { out, out_type, 0, counts, offsets, sizeof(count_type) }))) \
    F(MPI_Alltoallv##c, \
      (void *in, const void *in_counts, const void *in_offsets, mpi_handle in_type, void *out, \
       const void *counts, const void *offsets, mpi_handle out_type, mpi_handle comm), \
      (in, in_counts, in_offsets, in_type, out, counts, offsets, out_type, comm), \
      collective_run(CALL(ALLTOALLV, \
                          .in = { in, in_type, 0, in_counts, in_offsets, sizeof(count_type) }, \
                          .out = { out, out_type, 0, counts, offsets, sizeof(count_type) }))) \
    F(MPI_Scan##c, (WORDS_6), (VALUES_6), collective_leave(CALL_OTHER)) \
    F(MPI_Exscan##c, (WORDS_6), (VALUES_6), collective_leave(CALL_OTHER)) \
    F(MPI_Reduce_scatter##c, (WORDS_6), (VALUES_6), collective_leave(CALL_OTHER)) \
    F(MPI_Gatherv##c, (WORDS_9), (VALUES_9), collective_leave(CALL_OTHER)) \
    F(MPI_Scatterv##c, (WORDS_9), (VALUES_9), collective_leave(CALL_OTHER)) \
    F(MPI_Alltoallw##c, (WORDS_9), (VALUES_9), collective_leave(CALL_OTHER))

/* Parameters that are only passed on. */
#define WORDS_1 uintptr_t w1
#define WORDS_2 WORDS_1, uintptr_t w2
#define WORDS_3 WORDS_2, uintptr_t w3
#define WORDS_4 WORDS_3, uintptr_t w4
#define WORDS_5 WORDS_4, uintptr_t w5
#define WORDS_6 WORDS_5, uintptr_t w6
#define WORDS_8 WORDS_6, uintptr_t w7, uintptr_t w8
#define WORDS_9 WORDS_8, uintptr_t w9
#define VALUES_1 w1
#define VALUES_2 VALUES_1, w2
#define VALUES_3 VALUES_2, w3
#define VALUES_4 VALUES_3, w4
#define VALUES_5 VALUES_4, w5
#define VALUES_6 VALUES_5, w6
#define VALUES_8 VALUES_6, w7, w8
#define VALUES_9 VALUES_8, w9

/* Makes a communicator from so many parameters. */
#define CONSTRUCTOR(F, name, n) \
    F(name, (WORDS_##n, void *made), (VALUES_##n, made), \
      communicator_made(real.name(VALUES_##n, made), made))

#define ALL_PARAMETERS int count, void *requests, int *flag, void *statuses
#define ANY_PARAMETERS int count, void *requests, int *index, int *flag, void *status
#define SOME_PARAMETERS int count, void *requests, int *ended, int *indices, void *statuses
#define SOME_ARGUMENTS count, requests, ended, indices, statuses

#define MPI_COMPLETIONS(F) \
    F(MPI_Start, (void *request), (request), persistent_start_one(request)) \
    F(MPI_Startall, (int count, void *requests), (count, requests), \
      persistent_start_all(count, requests)) \
    F(MPI_Request_free, (void *request), (request), persistent_free(request)) \
    F(MPI_Wait, (void *request, void *status), (request, status), wait_one(request, status)) \
    F(MPI_Waitall, (int count, void *requests, void *statuses), (count, requests, statuses), \
      wait_all(count, requests, statuses)) \
    F(MPI_Waitany, (int count, void *requests, int *index, void *status), \
      (count, requests, index, status), wait_any(count, requests, index, status)) \
    F(MPI_Waitsome, (SOME_PARAMETERS), (SOME_ARGUMENTS), wait_some(SOME_ARGUMENTS)) \
    F(MPI_Test, (void *request, int *flag, void *status), (request, flag, status), \
      test_one(COMPLETES, request ? handle_at(request, 0) : 0, flag, status)) \
    F(MPI_Testall, (ALL_PARAMETERS), (count, requests, flag, statuses), \
      test_all(COMPLETES, count, requests, flag, statuses)) \
    F(MPI_Testany, (ANY_PARAMETERS), (count, requests, index, flag, status), \
      test_any(COMPLETES, count, requests, index, flag, status)) \
    F(MPI_Testsome, (SOME_PARAMETERS), (SOME_ARGUMENTS), test_some(COMPLETES, SOME_ARGUMENTS)) \
    F(MPI_Request_get_status, (mpi_handle request, int *flag, void *status), \
      (request, flag, status), test_one(ONLY_LOOKS, handle_clean(request), flag, status)) \
    F(MPI_Request_get_status_all, (ALL_PARAMETERS), (count, requests, flag, statuses), \
      test_all(ONLY_LOOKS, count, requests, flag, statuses)) \
    F(MPI_Request_get_status_any, (ANY_PARAMETERS), (count, requests, index, flag, status), \
      test_any(ONLY_LOOKS, count, requests, index, flag, status)) \
    F(MPI_Request_get_status_some, (SOME_PARAMETERS), (SOME_ARGUMENTS), \
      test_some(ONLY_LOOKS, SOME_ARGUMENTS))

#define MPI_DEFINED(F) \
    F(MPI_Init, (WORDS_2), (VALUES_2), (world_expect(), world_open(real.MPI_Init(VALUES_2)))) \
    F(MPI_Init_thread, (WORDS_4), (VALUES_4), \
      (world_expect(), world_open(real.MPI_Init_thread(VALUES_4)))) \
    F(MPI_Comm_set_name, (mpi_handle comm, const char *name), (comm, name), \
      communicator_named(real.MPI_Comm_set_name(comm, name), comm)) \
    CONSTRUCTOR(F, MPI_Comm_dup, 1) \
    CONSTRUCTOR(F, MPI_Comm_dup_with_info, 2) \
    CONSTRUCTOR(F, MPI_Comm_create, 2) \
    CONSTRUCTOR(F, MPI_Comm_create_group, 3) \
    CONSTRUCTOR(F, MPI_Comm_split, 3) \
    CONSTRUCTOR(F, MPI_Comm_split_type, 4) \
    CONSTRUCTOR(F, MPI_Intercomm_merge, 2) \
    CONSTRUCTOR(F, MPI_Cart_create, 5) \
    CONSTRUCTOR(F, MPI_Cart_sub, 2) \
    CONSTRUCTOR(F, MPI_Graph_create, 5) \
    CONSTRUCTOR(F, MPI_Dist_graph_create, 8) \
    CONSTRUCTOR(F, MPI_Dist_graph_create_adjacent, 9) \
    F(MPI_Barrier, (mpi_handle comm), (comm), collective_run(CALL(BARRIER, ))) \
    MPI_COLLECTIVES(F, , int) \
    MPI_COLLECTIVES(F, _c, int64_t) \
    MPI_COMPLETIONS(F)

#define MPI_CALLED(F) \
    F(MPI_Add_error_code, (int error_class, int *code)) \
    F(MPI_Add_error_string, (int code, const char *text)) \
    F(MPI_Comm_call_errhandler, (mpi_handle comm, int code)) \
    F(MPI_Comm_create_keyval, \
      (attribute_copier *copier, attribute_deleter *deleter, int *key, void *state)) \
    F(MPI_Comm_get_name, (mpi_handle comm, char *name, int *length)) \
    F(MPI_Comm_group, (mpi_handle comm, mpi_handle *group)) \
    F(MPI_Comm_rank, (mpi_handle comm, int *rank)) \
    F(MPI_Comm_get_attr, (mpi_handle comm, int key, void *value, int *is_set)) \
    F(MPI_Comm_set_attr, (mpi_handle comm, int key, void *value)) \
    F(MPI_Comm_size, (mpi_handle comm, int *size)) \
    F(MPI_Comm_test_inter, (mpi_handle comm, int *is_inter)) \
    F(MPI_Grequest_complete, (mpi_handle request)) \
    F(MPI_Grequest_start, (int (*query)(void *, void *), int (*release)(void *), \
                           int (*cancel)(void *, int), void *state, mpi_handle *request)) \
    F(MPI_Group_free, (mpi_handle *group)) \
    F(MPI_Group_translate_ranks, \
      (mpi_handle group, int count, const int *ranks, mpi_handle other, int *translated)) \
    F(MPI_Pack, (const void *in, int count, mpi_handle type, void *out, int bytes, int *position, \
                 mpi_handle comm)) \
    F(MPI_Recv_init, (void *out, int count, mpi_handle type, int source, int tag, \
                      mpi_handle comm, void *request)) \
    F(MPI_Type_commit, (mpi_handle *type)) \
    F(MPI_Type_create_hindexed, \
      (int count, const int *lengths, const intptr_t *offsets, mpi_handle old, mpi_handle *type)) \
    F(MPI_Type_dup, (mpi_handle type, mpi_handle *copy)) \
    F(MPI_Type_free, (mpi_handle *type)) \
    F(MPI_Type_get_extent, (mpi_handle type, intptr_t *lower, intptr_t *extent)) \
    F(MPI_Type_size_x, (mpi_handle type, int64_t *bytes)) \
    F(MPI_Unpack, (const void *in, int bytes, int *position, void *out, int count, \
                   mpi_handle type, mpi_handle comm))
/* clang-format on */

typedef int attribute_copier(mpi_handle comm, int key, void *state, void *value, void *copy,
                             int *is_copied);
typedef int attribute_deleter(mpi_handle comm, int key, void *value, void *state);

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators. */
#define CALLED_MEMBER(name, parameters) int(*name) parameters;
#define DEFINED_MEMBER(name, parameters, ...) int(*name) parameters;
/* NOLINTEND(bugprone-macro-parentheses) */

struct mpi_functions {
    MPI_DEFINED(DEFINED_MEMBER)
    MPI_CALLED(CALLED_MEMBER)
};
