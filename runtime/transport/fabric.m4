# The RDMA transports.
