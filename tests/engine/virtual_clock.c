/* Answers clock_gettime() with the virtual time. */
#include "tests/engine/virtual_clock.h"

#include <time.h>

int64_t virtual_ns;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){ virtual_ns / 1000 / MS, virtual_ns % (1000L * MS) };
    return 0;
}
