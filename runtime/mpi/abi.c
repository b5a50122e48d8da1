/* Tells an MPI library's ABI, and translates its predefined types and operations to gcoll's. */
#include "mpi/abi.h"

#include <dlfcn.h>
#include <stdio.h>

#include "mpi/handle_map.h"

/* Open MPI's handle is the address of the symbol ompi_mpi_NAME. */
struct constant {
    const char *name;
    uint32_t mpich, standard;
};

struct abi abi;

static struct {
    struct constant constant;
    struct basic_type type;
} types[] = {
    { { "double", 0x4c00080b, 0x214 }, { .kind = TYPE_REAL } },
    { { "float", 0x4c00040a, 0x210 }, { .kind = TYPE_REAL } },
    { { "real", 0x4c00041c, 0x21a }, { .kind = TYPE_REAL } },
    { { "dblprec", 0x4c00081f, 0x21c }, { .kind = TYPE_REAL } },
    { { "real4", 0x4c000427, 0x2d2 }, { .kind = TYPE_REAL } },
    { { "real8", 0x4c000829, 0x2da }, { .kind = TYPE_REAL } },
    { { "int", 0x4c000405, 0x209 }, { .kind = TYPE_SIGNED } },
    { { "long", 0x4c000807, 0x20a }, { .kind = TYPE_SIGNED } },
    { { "long_long_int", 0x4c000809, 0x20b }, { .kind = TYPE_SIGNED } },
    { { "signed_char", 0x4c000118, 0x244 }, { .kind = TYPE_SIGNED } },
    { { "int8_t", 0x4c000137, 0x240 }, { .kind = TYPE_SIGNED } },
    { { "int32_t", 0x4c000439, 0x250 }, { .kind = TYPE_SIGNED } },
    { { "int64_t", 0x4c00083a, 0x258 }, { .kind = TYPE_SIGNED } },
    { { "aint", 0x4c000843, 0x201 }, { .kind = TYPE_SIGNED } },
    { { "offset", 0x4c000844, 0x203 }, { .kind = TYPE_SIGNED } },
    { { "count", 0x4c000845, 0x202 }, { .kind = TYPE_SIGNED } },
    { { "integer", 0x4c00041b, 0x219 }, { .kind = TYPE_SIGNED } },
    { { "integer1", 0x4c00012d, 0x2c1 }, { .kind = TYPE_SIGNED } },
    { { "integer4", 0x4c000430, 0x2d1 }, { .kind = TYPE_SIGNED } },
    { { "integer8", 0x4c000831, 0x2d9 }, { .kind = TYPE_SIGNED } },
    { { "unsigned", 0x4c000406, 0x20d }, { .kind = TYPE_UNSIGNED } },
    { { "unsigned_long", 0x4c000808, 0x20e }, { .kind = TYPE_UNSIGNED } },
    { { "unsigned_long_long", 0x4c000819, 0x20f }, { .kind = TYPE_UNSIGNED } },
    { { "unsigned_char", 0x4c000102, 0x245 }, { .kind = TYPE_UNSIGNED } },
    { { "uint8_t", 0x4c00013b, 0x241 }, { .kind = TYPE_UNSIGNED } },
    { { "uint32_t", 0x4c00043d, 0x251 }, { .kind = TYPE_UNSIGNED } },
    { { "uint64_t", 0x4c00083e, 0x259 }, { .kind = TYPE_UNSIGNED } },
    { { "c_float_complex", 0x4c000840, 0x212 }, { .kind = TYPE_COMPLEX } },
    { { "c_double_complex", 0x4c001041, 0x216 }, { .kind = TYPE_COMPLEX } },
    { { "cxx_cplex", 0x4c000834, 0x213 }, { .kind = TYPE_COMPLEX } },
    { { "cxx_dblcplex", 0x4c001035, 0x217 }, { .kind = TYPE_COMPLEX } },
    { { "cplex", 0x4c00081e, 0x21b }, { .kind = TYPE_COMPLEX } },
    { { "dblcplex", 0x4c001022, 0x21d }, { .kind = TYPE_COMPLEX } },
    { { "complex8", 0x4c000828, 0x2db }, { .kind = TYPE_COMPLEX } },
    { { "complex16", 0x4c00102a, 0x2e3 }, { .kind = TYPE_COMPLEX } },
    { { "byte", 0x4c00010d, 0x247 }, { .kind = TYPE_BYTE } },
    { { "packed", 0x4c00010f, 0x207 }, { .kind = TYPE_UNREDUCED } },
    { { "char", 0x4c000101, 0x243 }, { .kind = TYPE_UNREDUCED } },
    { { "character", 0x4c00011a, 0x21e }, { .kind = TYPE_UNREDUCED } },
    { { "c_bool", 0x4c00013f, 0x238 }, { .kind = TYPE_UNREDUCED } },
    { { "cxx_bool", 0x4c000133, 0x239 }, { .kind = TYPE_UNREDUCED } },
    { { "logical", 0x4c00041d, 0x218 }, { .kind = TYPE_UNREDUCED } },
    { { "short", 0x4c000203, 0x208 }, { .kind = TYPE_UNREDUCED } },
    { { "unsigned_short", 0x4c000204, 0x20c }, { .kind = TYPE_UNREDUCED } },
    { { "int16_t", 0x4c000238, 0x248 }, { .kind = TYPE_UNREDUCED } },
    { { "uint16_t", 0x4c00023c, 0x249 }, { .kind = TYPE_UNREDUCED } },
};

static struct {
    struct constant constant;
    gcoll_op op;
    mpi_handle handle;
} ops[] = {
    { { "op_sum", 0x58000003, 0x21 }, .op = GCOLL_SUM },
    { { "op_min", 0x58000002, 0x22 }, .op = GCOLL_MIN },
    { { "op_max", 0x58000001, 0x23 }, .op = GCOLL_MAX },
    { { "op_prod", 0x58000004, 0x24 }, .op = GCOLL_PROD },
    { { "op_band", 0x58000006, 0x28 }, .op = GCOLL_BAND },
    { { "op_bor", 0x58000008, 0x29 }, .op = GCOLL_BOR },
    { { "op_bxor", 0x5800000a, 0x2a }, .op = GCOLL_BXOR },
};

enum {
    TYPE_COUNT = sizeof(types) / sizeof(types[0]),
    OP_COUNT = sizeof(ops) / sizeof(ops[0])
};

static struct handle_map basic_types;

/* An executable has its own copies of the objects that it names, and libmpi uses those. */
static mpi_handle handle_of(void *library, struct constant constant)
{
    char symbol[64];

    if (abi.kind != ABI_OPEN_MPI)
        return abi.kind == ABI_MPICH ? constant.mpich : constant.standard;
    snprintf(symbol, sizeof(symbol), "ompi_mpi_%s", constant.name);
    void *global = dlsym(RTLD_DEFAULT, symbol);

    return (mpi_handle)(global ? global : dlsym(library, symbol));
}

static bool layout_detect(void *library)
{
    int (*version_get)(int *, int *) =
        (int (*)(int *, int *))dlsym(library, "PMPI_Abi_get_version");
    int major = -1, minor;

    if (version_get)
        version_get(&major, &minor);
    if (major == 1)
        abi = (struct abi){ ABI_STANDARD,
                            UINTPTR_MAX,
                            (void *)1,
                            NULL,
                            .status_bytes = 32,
                            .error_offset = 8,
                            .error_request = 7,
                            .error_truncate = 15,
                            .error_other = 16,
                            .error_in_status = 19,
                            .error_no_memory = 39 };
    else if (major < 0 && dlsym(library, "ompi_mpi_comm_world"))
        abi = (struct abi){ ABI_OPEN_MPI,
                            UINTPTR_MAX,
                            (void *)1,
                            NULL,
                            .status_bytes = 24,
                            .error_offset = 8,
                            .error_request = 7,
                            .error_truncate = 15,
                            .error_other = 16,
                            .error_in_status = 18,
                            .error_no_memory = 39 };
    else if (major < 0 && dlsym(library, "MPIR_Dup_fn"))
        abi = (struct abi){ ABI_MPICH,
                            UINT32_MAX,
                            (void *)-1,
                            (void *)1,
                            .status_bytes = 20,
                            .error_offset = 16,
                            .error_request = 19,
                            .error_truncate = 14,
                            .error_other = 15,
                            .error_in_status = 17,
                            .error_no_memory = 34 };
    return abi.handle_mask != 0;
}

bool abi_detect(void *library)
{
    if (!ABI_FITS_MACHINE || !layout_detect(library))
        return false;
    abi.comm_world = handle_of(library, (struct constant){ "comm_world", 0x44000000, 0x101 });
    abi.comm_self = handle_of(library, (struct constant){ "comm_self", 0x44000001, 0x102 });
    abi.comm_null = handle_of(library, (struct constant){ "comm_null", 0x04000000, 0x100 });
    abi.type_null = handle_of(library, (struct constant){ "datatype_null", 0x0c000000, 0x200 });
    abi.byte = handle_of(library, (struct constant){ "byte", 0x4c00010d, 0x247 });
    abi.int32 = handle_of(library, (struct constant){ "int32_t", 0x4c000439, 0x250 });
    abi.int64 = handle_of(library, (struct constant){ "int64_t", 0x4c00083a, 0x258 });
    for (int i = 0; i < OP_COUNT; i++)
        ops[i].handle = handle_of(library, ops[i].constant);
    abi.sum = ops[0].handle;
    abi.min = ops[1].handle;
    for (int i = 0; i < TYPE_COUNT; i++) {
        mpi_handle handle = handle_of(library, types[i].constant);

        if (handle && !handle_map_add(&basic_types, handle, &types[i].type))
            return false;
    }
    return true;
}

struct basic_type *basic_type_find(mpi_handle type)
{
    return handle_map_find(&basic_types, type);
}

bool reduction_translate(const struct basic_type *type, mpi_handle op, gcoll_type *own_type,
                         gcoll_op *own_op, size_t *bytes)
{
    int index = 0;

    while (index < OP_COUNT && ops[index].handle != op)
        index++;
    if (index == OP_COUNT)
        return false;
    *own_op = ops[index].op;
    *bytes = type->kind == TYPE_COMPLEX ? type->bytes / 2 : type->bytes;
    bool is_bitwise = *own_op >= GCOLL_BAND, is_wide = *bytes == 8,
         is_word = *bytes == 4 || is_wide;

    switch (type->kind) {
    case TYPE_SIGNED:
        *own_type = is_wide ? GCOLL_INT64 : is_word ? GCOLL_INT32 : GCOLL_INT8;
        return is_word || *bytes == 1;
    case TYPE_UNSIGNED:
    case TYPE_BYTE:
        *own_type = is_wide ? GCOLL_UINT64 : is_word ? GCOLL_UINT32 : GCOLL_UINT8;
        return type->kind == TYPE_UNSIGNED || is_bitwise;
    case TYPE_REAL:
    case TYPE_COMPLEX: /* A sum is two real sums, but a product is not two real products. */
        *own_type = is_wide ? GCOLL_FLOAT64 : GCOLL_FLOAT32;
        return is_word && (type->kind == TYPE_REAL ? !is_bitwise : *own_op == GCOLL_SUM);
    default:
        return false;
    }
}
