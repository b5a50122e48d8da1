/* Stores bytes that have arrived in a request's buffer: copied, or reduced with an operand. With
 * `streams`, the target is a large output that is not read again, and is written past the cache. */
#pragma once

#include "core/request.h"
#include "util/nt_copy.h"

/* The FORM_ flags (see reduce/partial.h) of an operation that stores a message or a span. */
static inline unsigned request_form(const struct gcoll_request *request, enum buffer to,
                                    const struct span *operand, enum buffer from)
{
    if (!request->shape.partial_bytes ||
        (!operand && (to == BUFFER_SCRATCH) == (from == BUFFER_SCRATCH)))
        return 0;
    return FORM_ACCUMULATES | (to == BUFFER_SCRATCH ? FORM_PARTIAL_RESULT : 0) |
           (operand && operand->buffer == BUFFER_SCRATCH ? FORM_PARTIAL_A : 0) |
           (from == BUFFER_SCRATCH ? FORM_PARTIAL_B : 0);
}

/* The number of elements in `bytes` of a message. */
static inline size_t form_count(const struct gcoll_request *request, unsigned form, size_t bytes)
{
    return bytes >> request->shifts[form & FORM_PARTIAL_B ? BUFFER_SCRATCH : BUFFER_IN];
}

/* The size of the result or operand that goes with `bytes` of a message. `flag` is
 * FORM_PARTIAL_RESULT or FORM_PARTIAL_A, and says which is meant. */
static inline size_t form_bytes(const struct gcoll_request *request, unsigned form, unsigned flag,
                                size_t bytes)
{
    return form ? form_count(request, form, bytes)
                      << request->shifts[form & flag ? BUFFER_SCRATCH : BUFFER_IN]
                : bytes;
}

void store_streaming(const struct gcoll_request *request, char *target, const char *operand,
                     const char *bytes, size_t length);

static inline void store(const struct gcoll_request *request, bool streams, unsigned form,
                         char *target, const char *operand, const char *bytes, size_t length)
{
    if (form)
        accumulate(request->context->kernels, request->call.type, request->call.op,
                   (struct accumulation){ form, request->comm->size }, target, operand, bytes,
                   form_count(request, form, length));
    else if (streams && (!operand || operand != target))
        store_streaming(request, target, operand, bytes, length);
    else if (!operand)
        memcpy(target, bytes, length);
    else
        request->reduce(target, operand, bytes, length >> request->shifts[BUFFER_IN]);
}
