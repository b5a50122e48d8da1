/* The probe protocol. A probe is a handshake, whose packets are small, and then a trial that
 * finds a wrong MTU: the dialer sends one packet of full size, and the acceptor answers with
 * another. An end gives up if its packet stays unacknowledged, since a kernel acknowledges
 * however busy its agent is.
 *
 * Where the site confines gcoll's ports, a firewall may close all the others, on which Gloo and
 * NCCL listen. The acceptor then listens on such a port too, its packet begins with the port's
 * number, and the dialer connects there. */
#pragma once

#include "launch/agent/overlay/handshake.h"

/* Each result includes those before it. */
enum probe_result {
    RESULT_NONE,
    RESULT_SMALL_PACKETS,
    RESULT_FULL_PACKETS,
    RESULT_ANY_PORT
};

typedef void trial_callback(void *context, enum probe_result result);

/* Takes over a socket that has been dialled with PURPOSE_PROBE. */
void trial_start(const struct step *step, int fd, int node, int rail, trial_callback *done,
                 void *context);

/* Begins to answer other nodes' probes. */
void trials_serve(struct handshake *handshake);
