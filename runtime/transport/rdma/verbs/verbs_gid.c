/* Searches a port's tables for its RoCE v2 GID and its InfiniBand partition. */
#include "transport/rdma/verbs/verbs_gid.h"

#include <string.h>
#include <sys/socket.h>

int gid_find(const struct table_port *port, int entry_count, gid_reader *read, void *source,
             union ibv_gid *gid)
{
    struct ibv_gid_entry entry;

    *gid = (union ibv_gid){ .raw = { [10] = 0xff, [11] = 0xff } };
    if (port->family == AF_INET)
        memcpy(gid->raw + 12, port->address, 4);
    else
        memcpy(gid->raw, port->address, sizeof(gid->raw));
    for (int index = 0; index < entry_count; index++)
        if (read(source, index, &entry) == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
            memcmp(entry.gid.raw, gid->raw, sizeof(gid->raw)) == 0)
            return index;
    return -1;
}

/* Limited members cannot talk to each other, and a partitioned fabric makes nodes such members of
 * the default partition. */
int partition_find(uint16_t wanted, int entry_count, uint16_t (*read)(void *source, int index),
                   void *source)
{
    int limited = wanted ? -1 : 0;

    for (int index = 0; index < entry_count; index++) {
        uint16_t key = read(source, index);

        if (!(key & PARTITION_MASK) || (wanted && (key ^ wanted) & PARTITION_MASK))
            continue;
        if (key > PARTITION_MASK)
            return index;
        limited = wanted ? index : 0;
    }
    return limited;
}
