#include "transport/verbs_gid.h"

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
