/* Traps for blocking collectives: types, buffers, operations, communicators and errors. */
#include <math.h>
#include <pthread.h>
#include <stdint.h>

#include "mpi_trap.h"

static void ranks_add_up(MPI_Comm comm)
{
    int sum = -1;

    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    expect(sum == rank_sum);
}

/* One int, and then a gap of as many bytes. */
static MPI_Datatype spaced_int(void)
{
    MPI_Datatype type;

    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
    return committed(type);
}

static void types_differ_in_bcast(void)
{
    MPI_Datatype spaced = spaced_int();

    for (int root = 0; root < 2; root++) {
        int step = rank % 2 ? 2 : 1, values[6] = { -1, -1, -1, -1, -1, -1 };

        for (int i = 0; i < 3 && rank == root; i++)
            values[i * step] = 10 + i;
        MPI_Bcast(values, 3, rank % 2 ? spaced : MPI_INT, root, WORLD);
        for (int i = 0; i < 6; i++)
            expect(values[i] == (i % step == 0 && i / step < 3 ? 10 + i / step : -1));
    }
    MPI_Type_free(&spaced);
}

/* The others pass junk for what only the root uses. */
static void only_the_root_has_a_derived_type(void)
{
    int own[2] = { rank, -rank }, rows[2][MAX_RANKS], back[2] = { 0 };
    MPI_Datatype strided, column = MPI_DATATYPE_NULL;
    int count = rank == last ? 1 : -7;
    void *all = rank == last ? rows : NULL;

    if (rank == last) {
        MPI_Type_vector(2, 1, MAX_RANKS, MPI_INT, &strided);
        MPI_Type_create_resized(strided, 0, sizeof(int), &column);
        MPI_Type_free(&strided);
        MPI_Type_commit(&column);
    }
    MPI_Gather(own, 2, MPI_INT, all, count, column, last, WORLD);
    for (int i = 0; i < size && rank == last; i++)
        expect(rows[0][i] == i && rows[1][i] == -i);
    MPI_Scatter(all, count, column, back, 2, MPI_INT, last, WORLD);
    expect(back[0] == rank && back[1] == -rank);
    if (rank == last)
        MPI_Type_free(&column);
}

static void predefined_types_differ(void)
{
    int pair[2] = { 3 + rank, 4 + rank };

    MPI_Bcast(pair, rank == 1 ? 1 : 2, rank == 1 ? MPI_2INT : MPI_INT, 0, WORLD);
    expect(pair[0] == 3 && pair[1] == 4);
}

static void dense_type_is_out_of_order(void)
{
    int values[2] = { 5, 6 };
    MPI_Datatype swapped;

    MPI_Type_indexed(2, (int[]){ 1, 1 }, (int[]){ 1, 0 }, MPI_INT, &swapped);
    MPI_Type_commit(&swapped);
    MPI_Bcast(values, rank ? 2 : 1, rank ? MPI_INT : swapped, 0, WORLD);
    expect(values[0] == (rank ? 6 : 5) && values[1] == (rank ? 5 : 6));
    MPI_Type_free(&swapped);
}

struct located {
    double value;
    int index;
};

static void predefined_type_has_padding(void)
{
    struct located all[MAX_RANKS];

    MPI_Allgather(&(struct located){ rank / 2.0, rank }, 1, MPI_DOUBLE_INT, all, 1, MPI_DOUBLE_INT,
                  WORLD);
    for (int i = 0; i < size; i++)
        expect(all[i].value == i / 2.0 && all[i].index == i);
}

static void buffer_is_bottom(void)
{
    static volatile int value;
    MPI_Datatype absolute;
    MPI_Aint address;

    value = 20 + rank;
    MPI_Get_address((void *)&value, &address);
    MPI_Type_create_hindexed_block(1, 1, &address, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, WORLD);
    expect(value == 21);
    MPI_Type_free(&absolute);
}

static void large_count_forms_match_the_others(void)
{
#if MPI_VERSION >= 4
    int value = rank, in[MAX_RANKS], out[MAX_RANKS], ones[MAX_RANKS], places[MAX_RANKS];
    MPI_Count wide_ones[MAX_RANKS];
    MPI_Aint wide_places[MAX_RANKS];

    for (int i = 0; i < size; i++) {
        in[i] = 10 * rank + i;
        wide_ones[i] = ones[i] = 1;
        wide_places[i] = places[i] = i;
    }
    if (rank % 2) {
        MPI_Bcast_c(&value, 1, MPI_INT, 1, WORLD);
        MPI_Allreduce_c(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
        MPI_Alltoallv_c(in, wide_ones, wide_places, MPI_INT, out, wide_ones, wide_places, MPI_INT,
                        WORLD);
    } else {
        MPI_Bcast(&value, 1, MPI_INT, 1, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
        MPI_Alltoallv(in, ones, places, MPI_INT, out, ones, places, MPI_INT, WORLD);
    }
    for (int i = 0; i < size; i++)
        expect(value == size && out[i] == 10 * i + rank);
#endif
}

static void nothing_moves(void)
{
    int untouched = 9, zeros[MAX_RANKS] = { 0 };
    MPI_Datatype empty;

    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    MPI_Bcast(&untouched, rank ? 0 : 3, rank ? MPI_FLOAT : empty, 0, WORLD);
    MPI_Allreduce(&rank, &untouched, 0, MPI_INT, MPI_MAX, WORLD);
    MPI_Alltoallv(NULL, zeros, zeros, MPI_INT, &untouched, zeros, zeros, MPI_INT, WORLD);
    expect(untouched == 9);
    MPI_Type_free(&empty);
}

/* Element i is at values[i * step]. */
static void blocks_in_place(MPI_Datatype type, int step)
{
    int values[2 * MAX_RANKS] = { 0 }, own = 30 + rank, ones[MAX_RANKS], places[MAX_RANKS];

    for (int i = 0; i < size; i++) {
        ones[i] = 1;
        places[i] = last - i;
    }
    values[rank * step] = own;
    MPI_Gather(rank == 1 ? MPI_IN_PLACE : &own, 1, MPI_INT, values, 1, type, 1, WORLD);
    for (int i = 0; i < size && rank == 1; i++)
        expect(values[i * step]++ == 30 + i);
    MPI_Scatter(values, 1, type, rank == 1 ? MPI_IN_PLACE : &own, 1, MPI_INT, 1, WORLD);
    expect(own == 30 + rank + (rank != 1));
    values[rank * step] = 40 + rank;
    MPI_Allgather(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, values, 1, type, WORLD);
    for (int i = 0; i < size; i++) {
        expect(values[i * step] == 40 + i);
        values[i * step] = 10 * rank + i;
    }
    MPI_Alltoall(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, values, 1, type, WORLD);
    for (int i = 0; i < size; i++)
        expect(values[i * step] == 10 * i + rank);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, values, ones, places, type, WORLD);
    for (int i = 0; i < size; i++)
        expect(values[places[i] * step] == 10 * places[rank] + i);
    values[places[rank] * step] = 50 + rank;
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, values, ones, places, type, WORLD);
    for (int i = 0; i < size; i++)
        expect(values[places[i] * step] == 50 + i && (step == 1 || values[2 * i + 1] == 0));
}

static void calls_in_place(void)
{
    static const int constants[MAX_RANKS] = { 0, 1, 2, 3, 4, 5, 6, 7 };
    MPI_Datatype spaced = spaced_int();
    int value = rank;

    MPI_Reduce(rank == 1 ? MPI_IN_PLACE : &value, rank == 1 ? &value : NULL, 1, MPI_INT, MPI_SUM, 1,
               WORLD);
    expect(value == (rank == 1 ? rank_sum : rank));
    MPI_Scatter(constants, 1, MPI_INT, rank == 1 ? MPI_IN_PLACE : &value, 1, MPI_INT, 1, WORLD);
    expect(rank == 1 || value == rank);
    blocks_in_place(MPI_INT, 1);
    blocks_in_place(rank % 2 ? spaced : MPI_INT, rank % 2 ? 2 : 1);
    MPI_Type_free(&spaced);
}

static void reduce_scatter_in_place_writes_the_front(void)
{
    int values[MAX_RANKS];

    for (int i = 0; i < size; i++)
        values[i] = 100 * i + rank;
    MPI_Reduce_scatter_block(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM, WORLD);
    expect(values[0] == 100 * rank * size + rank_sum);
}

/* All get one block, and the places descend to below the buffer's address. */
static void offsets_repeat_and_descend(void)
{
    int out[MAX_RANKS], ones[MAX_RANKS], zeros[MAX_RANKS] = { 0 }, places[MAX_RANKS];

    for (int i = 0; i < size; i++) {
        ones[i] = 1;
        places[i] = -i;
    }
    MPI_Alltoallv(&rank, ones, zeros, MPI_INT, out + last, ones, places, MPI_INT, WORLD);
    for (int i = 0; i < size; i++)
        expect(out[last - i] == i);
}

static void one_rank_has_no_input(void)
{
    int in[MAX_RANKS], out[MAX_RANKS] = { 0 }, counts[MAX_RANKS], places[MAX_RANKS];

    for (int i = 0; i < size; i++) {
        in[i] = 10 * rank + i;
        counts[i] = rank != 1 && i != 1;
        places[i] = i;
    }
    MPI_Alltoallv(rank == 1 ? NULL : in, counts, places, MPI_INT, out, counts, places, MPI_INT,
                  WORLD);
    for (int i = 0; i < size; i++)
        expect(out[i] == (counts[i] ? 10 * i + rank : 0));
}

static void keep_left(void *left, void *right, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(right, left, *count * sizeof(int));
}

/* The test counts on these seven allreduces and the scan being left to MPI. */
static void operations_that_gcoll_lacks(void)
{
    double unit[2] = { 0, 1 }, product[2];
    int truth = 1 << rank, result;
    short narrow = (short)-rank;
    long double wide = rank;
    struct located least;
    MPI_Op op;

    MPI_Op_create(keep_left, 0, &op);
    MPI_Allreduce(&truth, &result, 1, MPI_INT, op, WORLD);
    MPI_Op_free(&op);
    expect(result == 1);
    MPI_Allreduce(&(struct located){ -rank, rank }, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    expect(least.index == last);
    MPI_Allreduce(unit, product, 1, MPI_C_DOUBLE_COMPLEX, MPI_PROD, WORLD);
    expect(product[size % 2] == (size % 4 < 2 ? 1 : -1) && product[!(size % 2)] == 0);
    MPI_Allreduce(&truth, &result, 1, MPI_INT, MPI_LAND, WORLD);
    expect(result);
    MPI_Allreduce(&truth, &result, 1, MPI_INT, MPI_LXOR, WORLD);
    expect(!result == !(size % 2));
    MPI_Allreduce(MPI_IN_PLACE, &narrow, 1, MPI_SHORT, MPI_MIN, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    MPI_Scan(&rank, &result, 1, MPI_INT, MPI_SUM, WORLD);
    expect(narrow == -last && wide == rank_sum && result == rank * (rank + 1) / 2);
}

/* The all-ones value is the least of a signed type, and the largest of an unsigned one. */
#define INTEGERS_CHECK(type, handle)                                                               \
    do {                                                                                           \
        type own[2] = { (type)(rank - 1), (type)(rank - 1) }, least[3] = { 0, 0, 7 };              \
        MPI_Allreduce(own, least, 2, handle, MPI_MIN, WORLD);                                      \
        expect(least[1] == ((type)(-1) > 0 ? 0 : (type)(-1)) && least[2] == 7);                    \
    } while (0)

static void every_reduced_type_and_operation(void)
{
    const MPI_Op ops[] = { MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR };
    double pair[2] = { 1, rank };
    float narrow_pair[2] = { 1, (float)rank };

    for (size_t i = 0; i < sizeof(ops) / sizeof(ops[0]); i++) {
        int own = 3 * rank + 5, result, by_mpi;
        MPI_Request request;

        MPI_Allreduce(&own, &result, 1, MPI_INT, ops[i], WORLD);
        MPI_Iallreduce(&own, &by_mpi, 1, MPI_INT, ops[i], WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(result == by_mpi);
    }
    INTEGERS_CHECK(signed char, MPI_SIGNED_CHAR);
    INTEGERS_CHECK(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGERS_CHECK(unsigned, MPI_UNSIGNED);
    INTEGERS_CHECK(long, MPI_LONG);
    INTEGERS_CHECK(unsigned long, MPI_UNSIGNED_LONG);
    INTEGERS_CHECK(long long, MPI_LONG_LONG);
    INTEGERS_CHECK(unsigned long long, MPI_UNSIGNED_LONG_LONG);
    INTEGERS_CHECK(int8_t, MPI_INT8_T);
    INTEGERS_CHECK(uint8_t, MPI_UINT8_T);
    INTEGERS_CHECK(int32_t, MPI_INT32_T);
    INTEGERS_CHECK(uint32_t, MPI_UINT32_T);
    INTEGERS_CHECK(int64_t, MPI_INT64_T);
    INTEGERS_CHECK(uint64_t, MPI_UINT64_T);
    INTEGERS_CHECK(MPI_Aint, MPI_AINT);
    INTEGERS_CHECK(MPI_Offset, MPI_OFFSET);
    INTEGERS_CHECK(MPI_Count, MPI_COUNT);
    MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, narrow_pair, 1, MPI_C_FLOAT_COMPLEX, MPI_SUM, WORLD);
    expect(pair[0] == size && pair[1] == rank_sum && narrow_pair[1] == rank_sum);
}

static void maximum_keeps_a_nan(void)
{
    for (int holder = 0; holder < size; holder++) {
        double value = rank == holder ? NAN : 1.0;

        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, WORLD);
        expect(isnan(value));
    }
}

struct twin {
    MPI_Comm comm;
    int value;
    bool is_late;
};

static void *twin_use(void *argument)
{
    struct twin *twin = argument;

    usleep(twin->is_late ? 50000 : 0);
    MPI_Allreduce(MPI_IN_PLACE, &twin->value, 1, MPI_INT, MPI_SUM, twin->comm);
    return NULL;
}

static MPI_Comm twin_make(int how)
{
    MPI_Request request;
    MPI_Comm comm;

    if (how == 0)
        MPI_Comm_dup(WORLD, &comm);
    else if (how == 1)
        MPI_Comm_split(WORLD, 0, 0, &comm);
    else if (how == 2)
        MPI_Cart_create(WORLD, 1, &size, (int[]){ 0 }, 0, &comm);
    else if (MPI_Comm_idup(WORLD, &comm, &request) == MPI_SUCCESS)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    return comm;
}

static void threads_use_twins_in_opposite_orders(void)
{
    for (int how = 0; how < 4; how++) {
        struct twin twins[2] = { { .value = 1, rank % 2 }, { .value = 100, !(rank % 2) } };
        pthread_t other;

        for (int i = 0; i < 2; i++)
            twins[i].comm = twin_make(how);
        expect(pthread_create(&other, NULL, twin_use, &twins[1]) == 0);
        twin_use(&twins[0]);
        pthread_join(other, NULL);
        expect(twins[0].value == size && twins[1].value == 100 * size);
        for (int i = 0; i < 2; i++)
            MPI_Comm_free(&twins[i].comm);
    }
}

static void freed_handles_come_back_in_another_order(void)
{
    for (int round = 0; round < 6; round++) {
        int all[MAX_RANKS];
        MPI_Comm comm;

        MPI_Comm_split(WORLD, 0, round % 2 ? -rank : rank, &comm);
        MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, comm);
        expect(all[0] == (round % 2 ? last : 0));
        MPI_Comm_free(&comm);
    }
}

static void root_frees_before_the_others_begin(void)
{
    MPI_Comm comm = twin_make(0);
    int value = 60 + rank;

    usleep(rank ? 50000 : 0);
    MPI_Bcast(&value, 1, MPI_INT, 0, comm);
    MPI_Comm_free(&comm);
    expect(value == 60);
}

/* The test counts on one allreduce being left to MPI. */
static void intercommunicator_and_its_merger(void)
{
    MPI_Comm side, both, merged;
    int others;

    MPI_Comm_split(WORLD, rank > 0, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank == 0, 1, &both);
    MPI_Allreduce(&(int){ 1 }, &others, 1, MPI_INT, MPI_SUM, both);
    expect(others == (rank ? 1 : last));
    MPI_Intercomm_merge(both, rank == 0, &merged);
    ranks_add_up(merged);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
}

static void self_and_no_communicator(void)
{
    MPI_Comm comm;
    int sum;

    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, 0, &comm);
    expect(sum == rank && (comm == MPI_COMM_NULL) == (rank == 0));
    if (rank) {
        MPI_Barrier(comm);
        MPI_Comm_free(&comm);
    }
}

static int handled_code, handled_count;

static void error_note(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    handled_code = *code;
    handled_count++;
}

static MPI_Comm comm_with_handler(void)
{
    MPI_Comm comm = twin_make(0);
    MPI_Errhandler handler;

    MPI_Comm_create_errhandler(error_note, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    handled_count = 0;
    return comm;
}

static int class_of(int code)
{
    MPI_Error_class(code, &code);
    return code;
}

/* The test counts on three broadcasts being left to MPI. */
static void wrong_arguments_get_mpis_errors(void)
{
    MPI_Comm comm = comm_with_handler();
    int value = 0;

    MPI_Bcast(&value, -1, MPI_INT, 0, comm);
    expect(class_of(handled_code) == MPI_ERR_COUNT);
    MPI_Bcast(&value, 1, MPI_INT, size, comm);
    expect(class_of(handled_code) == MPI_ERR_ROOT);
    MPI_Bcast(&value, 1, MPI_DATATYPE_NULL, 0, comm);
    expect(class_of(handled_code) == MPI_ERR_TYPE);
    expect(handled_count == 3);
    ranks_add_up(comm);
    MPI_Comm_free(&comm);
}

static void mismatch_reaches_the_handler_with_the_name(void)
{
    MPI_Comm comm = comm_with_handler();
    char text[MPI_MAX_ERROR_STRING];
    int result, length;

    MPI_Comm_set_name(comm, "the solver");
    int code = MPI_Allreduce(&rank, &result, 1, MPI_INT, rank ? MPI_SUM : MPI_MAX, comm);

    expect(class_of(code) == MPI_ERR_OTHER && handled_count == 1 && handled_code == code);
    MPI_Error_string(code, text, &length);
    expect(strstr(text, "'the solver'") && strstr(text, "max"));
    MPI_Comm_free(&comm);
    ranks_add_up(WORLD);
}

static int farewell(MPI_Comm comm, int key, void *value, void *state)
{
    (void)key, (void)value, (void)state;
    ranks_add_up(comm == MPI_COMM_SELF ? WORLD : comm);
    return MPI_SUCCESS;
}

/* A duplicate has the attribute before gcoll's, so its callback may run after gcoll's. */
static void collective_within_free(void)
{
    MPI_Comm parent, child, half;
    int key, one = 1, members;

    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, farewell, &key, NULL);
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_set_attr(parent, key, NULL);
    MPI_Comm_dup(parent, &child);
    MPI_Comm_free(&child);
    MPI_Comm_split(WORLD, rank < 2, 0, &half);
    MPI_Allreduce(&one, &members, 1, MPI_INT, MPI_SUM, half);
    expect(members == (rank < 2 ? 2 : size - 2));
    MPI_Comm_free(&half);
    MPI_Comm_free(&parent);
    MPI_Comm_free_keyval(&key);
}

static void collective_within_finalize(void)
{
    int key;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, farewell, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

int main(int argc, char **argv)
{
    static const struct trap traps[] = {
        TRAP(types_differ_in_bcast),
        TRAP(only_the_root_has_a_derived_type),
        TRAP(predefined_types_differ),
        TRAP(dense_type_is_out_of_order),
        TRAP(predefined_type_has_padding),
        TRAP(buffer_is_bottom),
        TRAP(large_count_forms_match_the_others),
        TRAP(nothing_moves),
        TRAP(calls_in_place),
        TRAP(reduce_scatter_in_place_writes_the_front),
        TRAP(offsets_repeat_and_descend),
        TRAP(one_rank_has_no_input),
        TRAP(operations_that_gcoll_lacks),
        TRAP(every_reduced_type_and_operation),
        TRAP(maximum_keeps_a_nan),
        TRAP(threads_use_twins_in_opposite_orders),
        TRAP(freed_handles_come_back_in_another_order),
        TRAP(root_frees_before_the_others_begin),
        TRAP(intercommunicator_and_its_merger),
        TRAP(self_and_no_communicator),
        TRAP(wrong_arguments_get_mpis_errors),
        TRAP(mismatch_reaches_the_handler_with_the_name),
        TRAP(collective_within_free),
        TRAP(collective_within_finalize),
        { 0 },
    };
    int threads;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threads);
    expect(threads == MPI_THREAD_MULTIPLE);
    traps_run(traps, argv + 1);
    return 0;
}
