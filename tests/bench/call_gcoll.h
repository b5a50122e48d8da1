/* Makes the benchmark's calls with gcoll, for backend_gcoll.c and for a program whose backend is
 * an MPI library. */
#ifndef BENCH_CALL_GCOLL_H
#define BENCH_CALL_GCOLL_H

#include "backend.h"

#include <gcoll.h>

/* Ends the program unless the status is GCOLL_OK. */
void require(int status);

void call_gcoll(gcoll_comm *world, const struct call *call, gcoll_request **request);

/* As backend_max. */
double max_gcoll(gcoll_comm *world, double value);

#endif
