/* Starts gcoll-meet, the bootstrap server, beside srun, and forwards its port and secret ticket
 * to the nodes. If that fails, the nodes are told why, and may do without it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "proto/forwarded.h"
#include "spank/plugin.h"
#include "util/close_failing.h"
#include "util/spawn.h"

#define MEET_PROGRAM GCOLL_LIBEXECDIR "/gcoll-meet"

/* The pipe's other end stays open for as long as srun lives. */
static int helper_start(int listener, char ticket[TICKET_LETTERS + 1])
{
    char *const no_variables[] = { NULL };
    uint64_t random[2];
    int ends[2];

    if (getrandom(random, sizeof(random), 0) != sizeof(random) || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    snprintf(ticket, TICKET_LETTERS + 1, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    if (write(ends[1], ticket, TICKET_LETTERS) != TICKET_LETTERS ||
        spawn(MEET_PROGRAM, no_variables, (int[]){ listener, ends[0] }, 2, SPAWN_DETACHED) < 0) {
        close_failing(ends[1]);
        return close_failing(ends[0]);
    }
    close(ends[0]);
    return 0;
}

void meeting_open(struct port_range ports)
{
    char ticket[TICKET_LETTERS + 1];
    struct error text;
    uint16_t port;

    /* The nodes must reach srun itself in Slurm's range, so no firewall hides that. */
    tcp_ports_prefer(slurm_settings_get().srun_ports);
    tcp_ports_confine(ports);
    int listener = tcp_port_listen(&port);

    if (listener < 0)
        error_format(&text, "srun cannot listen for the nodes (%s)%s", strerror(errno),
                     errno == EADDRINUSE ? "; ask the site to widen ports= in plugstack.conf" : "");
    else if (helper_start(listener, ticket) < 0)
        error_format(&text, "srun cannot run " MEET_PROGRAM " (%s); install gcoll where srun runs",
                     strerror(errno));
    else
        error_format(&text, "%u:%s", port, ticket);
    setenv(FORWARDED_TICKET, text.text, 1);
    if (listener >= 0)
        close(listener);
}
