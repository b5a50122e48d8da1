/* Stands in for a libgcoll with a GPU. It is linked with the real one, which does all the rest. */
void *last_stream;

int gcoll_comm_set_stream(void *comm, void *stream);

int gcoll_comm_set_stream(void *comm, void *stream)
{
    last_stream = stream;
    return comm ? 0 : -1;
}
