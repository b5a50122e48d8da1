! An allreduce in place, a broadcast and a persistent allreduce through each of MPI's Fortran
! bindings. With -DONLY_MPIF, it uses no module, for an MPI that another gfortran has compiled.
#ifdef EXTENSION
#define ALLREDUCE_INIT MPIX_Allreduce_init
#else
#define ALLREDUCE_INIT MPI_Allreduce_init
#endif

#define CALLS \
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error); \
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error); \
    z = cmplx(1, rank, 8); \
    call MPI_Allreduce(MPI_IN_PLACE, z, 2, MPI_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD, error); \
    if (any(z /= cmplx(ranks, ranks * (ranks - 1) / 2, 8))) error stop 'allreduce'; \
    n = rank; \
    call MPI_Bcast(n, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, error); \
    call ALLREDUCE_INIT(n, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, request, error); \
    call MPI_Start(request, error); \
    call MPI_Wait(request, MPI_STATUS_IGNORE, error); \
    call MPI_Request_free(request, error); \
    if (total /= ranks) error stop 'persistent allreduce'
#define VARIABLES integer :: rank, ranks, error; integer, volatile :: n, total; complex(8) :: z(2)

program bindings
    include 'mpif.h'
    integer :: error

    call MPI_Init(error)
    call by_include()
#ifndef ONLY_MPIF
    call by_module()
    call by_f08()
#endif
    call MPI_Finalize(error)
    print '(a)', 'is right'
end program

subroutine by_include()
    include 'mpif.h'
    VARIABLES
    integer :: request
    CALLS
end subroutine

#ifndef ONLY_MPIF
subroutine by_module()
    use mpi
    VARIABLES
    integer :: request
    CALLS
end subroutine

subroutine by_f08()
    use mpi_f08
#ifdef EXTENSION
    use mpi_f08_ext
#endif
    VARIABLES
    type(MPI_Request) :: request
    CALLS
end subroutine
#endif
