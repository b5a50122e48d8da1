/* The reduction and copy kernels, for both CUDA and HIP. They need no header or library of either,
 * and give the same bits as the host's reductions. */
#if defined(__CUDACC__)
#define KERNEL extern "C" __global__ __launch_bounds__(GPU_BLOCK_THREADS) void
#define DEVICE static __device__ __forceinline__
#define BLOCK blockIdx.x
#define THREAD threadIdx.x
#elif defined(__HIP__)
#define KERNEL                                                                                     \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, GPU_BLOCK_THREADS))) void
#define DEVICE static inline __attribute__((device, always_inline))
#define BLOCK __builtin_amdgcn_workgroup_id_x()
#define THREAD __builtin_amdgcn_workitem_id_x()
#endif

#define HALF_FUNCTION DEVICE
#include "gpu/driver/gpu_kernels.h"

struct float16 {
    uint16_t bits;
};

struct bfloat16 {
    uint16_t bits;
};

/* In software, these two would take longer than the memory does. */
DEVICE float widen(float16 value)
{
#if defined(__CUDACC__)
    float wide;

    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
#elif defined(__HIP__)
    return __builtin_bit_cast(_Float16, value.bits);
#else
    return float16_widen(value.bits);
#endif
}

DEVICE void narrow(float16 *to, float value)
{
#if defined(__CUDACC__)
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to->bits) : "f"(value));
#elif defined(__HIP__)
    to->bits = __builtin_bit_cast(uint16_t, (_Float16)value);
#else
    to->bits = float16_narrow(value);
#endif
    if (value != value)
        to->bits = 0x7e00;
}

DEVICE float widen(bfloat16 value)
{
    return bfloat16_widen(value.bits);
}

DEVICE void narrow(bfloat16 *to, float value)
{
    to->bits = bfloat16_narrow(value);
}

DEVICE limbs operator+(limbs a, limbs b)
{
    return { a.upper + b.upper, a.lower + b.lower };
}

template <typename Sum, typename Integer> DEVICE void sum_start(Sum *sum, Integer value)
{
    *sum = value;
}

template <typename Integer> DEVICE void sum_start(limbs *sum, Integer value)
{
    *sum = { (int64_t)(value >> 32), (int64_t)(value & 0xffffffff) };
}

template <typename Sum> DEVICE Sum sum_average(Sum sum, int ranks)
{
    return sum / ranks;
}

DEVICE uint64_t sum_average(limbs sum, int ranks)
{
    return limbs_average(sum, ranks);
}

/* Signed sums and products go through `Unsigned`, which wraps round. */
template <typename Integer, typename Unsigned, typename Sum> struct integers {
    typedef Integer element;
    typedef Sum partial;
    enum {
        BITWISE = 1
    };

    template <int op> DEVICE Integer apply(Integer a, Integer b)
    {
        return (Integer)(op == GCOLL_SUM    ? (Integer)((Unsigned)a + (Unsigned)b)
                         : op == GCOLL_PROD ? (Integer)((Unsigned)a * (Unsigned)b)
                         : op == GCOLL_MIN  ? (a < b ? a : b)
                         : op == GCOLL_MAX  ? (a > b ? a : b)
                         : op == GCOLL_BAND ? a & b
                         : op == GCOLL_BOR  ? a | b
                                            : a ^ b);
    }

    DEVICE Sum start(Integer value, float)
    {
        Sum sum;

        sum_start(&sum, value);
        return sum;
    }

    DEVICE Sum combine(Sum a, Sum b, int)
    {
        return a + b;
    }

    DEVICE Integer finish(Sum sum, int ranks, float)
    {
        return (Integer)sum_average(sum, ranks);
    }
};

template <typename Float, typename Word, Word nan> struct floats {
    typedef Float element;
    typedef Float partial;
    enum {
        BITWISE = 0
    };

    union both {
        Float value;
        Word bits;
    };

    /* Of -0 and +0 it gives -0, and of a NaN and anything a NaN. */
    DEVICE Float least(Float a, Float b)
    {
        both x = { a < b ? a : b }, y = { b < a ? b : a };

        x.bits |= y.bits;
        return x.value;
    }

    DEVICE Float one_nan(Float value)
    {
        both result = { value };

        if (value != value)
            result.bits = nan;
        return result.value;
    }

    template <int op> DEVICE Float apply(Float a, Float b)
    {
        return one_nan(op == GCOLL_SUM    ? a + b
                       : op == GCOLL_PROD ? a * b
                       : op == GCOLL_MIN  ? least(a, b)
                                          : -least(-a, -b));
    }

    /* The test for a NaN keeps the compiler from fusing this product with the sum, which would
     * round subnormals otherwise than the host does. */
    DEVICE Float start(Float value, float scale)
    {
        return one_nan(value * scale);
    }

    DEVICE Float combine(Float a, Float b, int op)
    {
        return one_nan(op == GCOLL_PROD ? a * b : a + b);
    }

    DEVICE Float finish(Float sum, int ranks, float scale)
    {
        return one_nan(sum / ((Float)ranks * scale));
    }
};

typedef floats<float, uint32_t, 0x7fc00000> singles;
typedef floats<double, uint64_t, 0x7ff8000000000000> doubles;

template <typename Half> struct halves {
    typedef Half element;
    typedef float partial;
    enum {
        BITWISE = 0
    };

    template <int op> DEVICE Half apply(Half a, Half b)
    {
        Half result;

        narrow(&result, singles::apply<op>(widen(a), widen(b)));
        return result;
    }

    DEVICE float start(Half value, float scale)
    {
        return singles::start(widen(value), scale);
    }

    DEVICE float combine(float a, float b, int op)
    {
        return singles::combine(a, b, op);
    }

    DEVICE Half finish(float sum, int ranks, float scale)
    {
        Half result;

        narrow(&result, singles::finish(sum, ranks, scale));
        return result;
    }
};

template <typename Element> struct alignas(GPU_VECTOR_BYTES) vector {
    Element each[GPU_VECTOR_BYTES / sizeof(Element)];
};

/* Whole vectors, and single elements before and after them. */
template <typename Kind, int op> DEVICE void reduce_with(const gpu_reduction &work)
{
    typedef typename Kind::element element;
    const uint64_t width = GPU_VECTOR_BYTES / sizeof(element);
    const uint64_t first = (uint64_t)BLOCK * GPU_BLOCK_THREADS + THREAD;
    const uint64_t stride = (uint64_t)work.blocks * GPU_BLOCK_THREADS;
    const element *a = (const element *)work.a, *b = (const element *)work.b;
    element *result = (element *)work.result;
    const uintptr_t skew = ((uintptr_t)a ^ (uintptr_t)result) | ((uintptr_t)b ^ (uintptr_t)result);
    const uint64_t head = (0 - (uintptr_t)result) % GPU_VECTOR_BYTES / sizeof(element);
    const uint64_t vectors =
        skew % GPU_VECTOR_BYTES || work.count < head ? 0 : (work.count - head) / width;

#pragma unroll 1
    for (uint64_t i = first; i < vectors; i += stride) {
        vector<element> x = ((const vector<element> *)(a + head))[i];
        vector<element> y = ((const vector<element> *)(b + head))[i];

#pragma unroll
        for (uint64_t k = 0; k < width; k++)
            x.each[k] = Kind::template apply<op>(x.each[k], y.each[k]);
        ((vector<element> *)(result + head))[i] = x;
    }
#pragma unroll 1
    for (uint64_t i = first; i < work.count - vectors * width; i += stride) {
        uint64_t at = i < head ? i : i + vectors * width;

        result[at] = Kind::template apply<op>(a[at], b[at]);
    }
}

template <typename Kind>
DEVICE typename Kind::partial partial_at(const void *buffer, uint64_t index, bool is_partial,
                                         float scale)
{
    return is_partial ? ((const typename Kind::partial *)buffer)[index]
                      : Kind::start(((const typename Kind::element *)buffer)[index], scale);
}

template <typename Kind> DEVICE void accumulate_with(const gpu_reduction &work)
{
    const uint32_t form = work.how.form;
    const int ranks = work.op == GCOLL_AVG ? work.how.ranks : 1;
    const float scale = average_scale(ranks);

#pragma unroll 1
    for (uint64_t i = (uint64_t)BLOCK * GPU_BLOCK_THREADS + THREAD; i < work.count;
         i += (uint64_t)work.blocks * GPU_BLOCK_THREADS) {
        uint64_t at = work.run ? i / work.run * work.stride + i % work.run : i;
        typename Kind::partial sum = partial_at<Kind>(work.b, at, form & FORM_PARTIAL_B, scale);

        if (work.a)
            sum = Kind::combine(partial_at<Kind>(work.a, i, form & FORM_PARTIAL_A, scale), sum,
                                work.op);
        if (form & FORM_PARTIAL_RESULT)
            ((typename Kind::partial *)work.result)[i] = sum;
        else
            ((typename Kind::element *)work.result)[i] = Kind::finish(sum, ranks, scale);
    }
}

template <typename Kind> DEVICE void reduce(const gpu_reduction &work)
{
    if (work.how.form)
        accumulate_with<Kind>(work);
    else if (work.op == GCOLL_SUM)
        reduce_with<Kind, GCOLL_SUM>(work);
    else if (work.op == GCOLL_PROD)
        reduce_with<Kind, GCOLL_PROD>(work);
    else if (work.op == GCOLL_MIN)
        reduce_with<Kind, GCOLL_MIN>(work);
    else if (work.op == GCOLL_MAX)
        reduce_with<Kind, GCOLL_MAX>(work);
    else if (Kind::BITWISE && work.op == GCOLL_BAND)
        reduce_with<Kind, GCOLL_BAND>(work);
    else if (Kind::BITWISE && work.op == GCOLL_BOR)
        reduce_with<Kind, GCOLL_BOR>(work);
    else if (Kind::BITWISE)
        reduce_with<Kind, GCOLL_BXOR>(work);
}

#define REDUCE_KERNEL(number, type, ...)                                                           \
    static_assert((number) == (type), "the kernel has another type's name");                       \
    KERNEL gcoll_reduce_##number(gpu_reduction work)                                               \
    {                                                                                              \
        reduce<__VA_ARGS__>(work);                                                                 \
    }

REDUCE_KERNEL(0, GCOLL_INT8, integers<int8_t, uint32_t, int32_t>)
REDUCE_KERNEL(1, GCOLL_UINT8, integers<uint8_t, uint32_t, int32_t>)
REDUCE_KERNEL(2, GCOLL_INT32, integers<int32_t, uint32_t, int64_t>)
REDUCE_KERNEL(3, GCOLL_UINT32, integers<uint32_t, uint32_t, int64_t>)
REDUCE_KERNEL(4, GCOLL_INT64, integers<int64_t, uint64_t, limbs>)
REDUCE_KERNEL(5, GCOLL_UINT64, integers<uint64_t, uint64_t, limbs>)
REDUCE_KERNEL(6, GCOLL_FLOAT16, halves<float16>)
REDUCE_KERNEL(7, GCOLL_BFLOAT16, halves<bfloat16>)
REDUCE_KERNEL(8, GCOLL_FLOAT32, singles)
REDUCE_KERNEL(9, GCOLL_FLOAT64, doubles)

template <typename Word> DEVICE bool copy_in(const gpu_move &move)
{
    if (((uintptr_t)move.to | (uintptr_t)move.from | move.amount) % sizeof(Word))
        return false;
    for (uint64_t i = THREAD; i < move.amount / sizeof(Word); i += GPU_BLOCK_THREADS)
        ((Word *)move.to)[i] = ((const Word *)move.from)[i];
    return true;
}

KERNEL gcoll_move(gpu_moves moves)
{
    const gpu_move move = moves.each[BLOCK];
    const char byte = (char)(move.amount >> THREAD % 8 * 8);

    if (move.kind == GPU_MOVE_BYTES)
        (void)(copy_in<vector<uint32_t>>(move) || copy_in<uint32_t>(move) || copy_in<char>(move));
    else if (THREAD < 8 && move.kind == GPU_MOVE_COUNT_WRITE)
        move.to[THREAD] = byte;
    else if (THREAD < 8 && move.from[THREAD] != byte)
        *(int32_t *)move.to = move.fault;
}
