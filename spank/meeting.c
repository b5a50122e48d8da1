/* Starts gcoll-meet beside srun. The launch does without it if anything here fails. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "spank/plugin.h"
#include "step/forwarded.h"
#include "step/roll_call.h"
#include "step/spawn.h"
#include "step/tcp_port.h"

void meeting_open(void)
{
    char *const no_variables[] = { NULL }, place[32];
    uint64_t token;
    uint16_t port;
    int ends[2];

    if (getrandom(&token, sizeof(token), 0) != sizeof(token) || pipe2(ends, O_CLOEXEC) < 0)
        return;
    int fds[] = { tcp_port_listen(&port), ends[0] };

    if (fds[0] >= 0 && write(ends[1], &token, sizeof(token)) == sizeof(token) &&
        spawn(GCOLL_LIBEXECDIR "/gcoll-meet", no_variables, fds, 2, SPAWN_DETACHED) == 0) {
        snprintf(place, sizeof(place), "%" PRIx64 ":%u", token, port);
        setenv(FORWARDED_MEETING, place, 1);
    }
    /* The pipe's other end stays open for as long as srun lives. */
    close(ends[0]);
    if (fds[0] >= 0)
        close(fds[0]);
}
