/* Shares NICs in two passes. First each task wants its nearest NICs, and tasks that want the same
 * ones share them out. The second pass does the same with the NICs left idle, so that those carry
 * traffic too. */
#include "placement/nic_share.h"

#include <string.h>

#include "util/bits.h"
#include "util/bounds.h"

struct sharing {
    int tasks;
    int nics;
    const uint8_t *distance;
    uint64_t *chosen;
    int users[MAX_RAILS];
    uint64_t wanted[MAX_LOCAL_TASKS]; /* cleared once served */
};

static void give(struct sharing *sharing, int task, int nic)
{
    sharing->chosen[task] |= bit(nic);
    sharing->users[nic]++;
}

static int least_used(const struct sharing *sharing, uint64_t nics)
{
    int best = bits_first(nics);

    for (; nics; nics &= nics - 1)
        if (sharing->users[bits_first(nics)] < sharing->users[best])
            best = bits_first(nics);
    return best;
}

/* Serves the tasks that want the same NICs. Each gets one NIC while there are enough tasks left to
 * use every NIC; the remaining tasks split the set, which evens the load. */
static void serve_group(struct sharing *sharing, int first_task)
{
    uint64_t nics = sharing->wanted[first_task], unsplit = nics;
    int width = bits_count(nics), waiting = 0;

    for (int task = first_task; task < sharing->tasks; task++)
        waiting += sharing->wanted[task] == nics;
    int splitters = waiting % width;

    for (int task = first_task; waiting > 0; task++) {
        if (sharing->wanted[task] != nics)
            continue;
        sharing->wanted[task] = 0;
        if (waiting > splitters) {
            give(sharing, task, least_used(sharing, nics));
        } else {
            for (int n = bits_count(unsplit) / waiting; n > 0; n--) {
                give(sharing, task, bits_first(unsplit));
                unsplit &= unsplit - 1;
            }
        }
        waiting--;
    }
}

/* Groups with the least choice go first, so that the others can avoid their NICs. */
static void serve_all(struct sharing *sharing)
{
    uint64_t widths = 0;

    for (int task = 0; task < sharing->tasks; task++)
        if (sharing->wanted[task])
            widths |= bit(bits_count(sharing->wanted[task]) - 1);
    for (; widths; widths &= widths - 1)
        for (int task = 0; task < sharing->tasks; task++)
            if (bits_count(sharing->wanted[task]) == bits_first(widths) + 1)
                serve_group(sharing, task);
}

static void want_nearest(struct sharing *sharing, int task)
{
    const uint8_t *row = sharing->distance + (size_t)task * sharing->nics;
    uint8_t nearest = UINT8_MAX;
    uint64_t nics = 0;

    for (int nic = 0; nic < sharing->nics; nic++)
        if (row[nic] < nearest)
            nearest = row[nic];
    for (int nic = 0; nic < sharing->nics; nic++)
        nics |= (uint64_t)(row[nic] == nearest) << nic;
    sharing->wanted[task] = nics;
}

static void offer_to_nearest(struct sharing *sharing, int nic)
{
    const uint8_t *column = sharing->distance + nic;
    size_t stride = sharing->nics;
    uint8_t nearest = UINT8_MAX;

    for (int task = 0; task < sharing->tasks; task++)
        if (column[task * stride] < nearest)
            nearest = column[task * stride];
    for (int task = 0; task < sharing->tasks; task++)
        sharing->wanted[task] |= (uint64_t)(column[task * stride] == nearest) << nic;
}

void nic_share(int tasks, int nics, const uint8_t *distance, uint64_t *chosen)
{
    /* Not zeroed as a whole: that would cost more than the work on a typical node. */
    struct sharing sharing;

    sharing.tasks = tasks;
    sharing.nics = nics;
    sharing.distance = distance;
    sharing.chosen = chosen;
    memset(sharing.users, 0, sizeof(sharing.users));
    for (int task = 0; task < tasks; task++) {
        chosen[task] = 0;
        want_nearest(&sharing, task);
    }
    serve_all(&sharing);

    for (int nic = 0; nic < nics; nic++)
        if (sharing.users[nic] == 0)
            offer_to_nearest(&sharing, nic);
    serve_all(&sharing);
}
