! Heat spreads round a ring that is divided among the ranks: srun --gcoll -n 4 ./heat
program heat
    use, intrinsic :: iso_fortran_env, only: real64
    use gcoll
    implicit none

    integer, parameter :: cells = 32, steps = 200
    real(real64), parameter :: pi = acos(-1.0_real64), rate = 0.25_real64
    ! Prepared requests use these cells between calls.
    real(real64), target, asynchronous :: u(0:cells + 1)
    real(real64) :: initial(cells), next(cells), angle, error
    type(gcoll_comm) :: world
    type(gcoll_request) :: halo(4)
    integer :: rank, ranks, left, right, i

    call check(gcoll_comm_get('world', world))
    rank = gcoll_rank(world)
    ranks = gcoll_size(world)
    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
    angle = 2*pi/(ranks*cells)
    initial = [(sin(angle*(rank*cells + i)), i=1, cells)]
    u(1:cells) = initial

    call check(gcoll_send(world, u(1), 1_c_size_t, GCOLL_FLOAT64, left, 0, halo(1)))
    call check(gcoll_recv(world, u(cells + 1), 1_c_size_t, GCOLL_FLOAT64, right, 0, halo(2)))
    call check(gcoll_send(world, u(cells), 1_c_size_t, GCOLL_FLOAT64, right, 1, halo(3)))
    call check(gcoll_recv(world, u(0), 1_c_size_t, GCOLL_FLOAT64, left, 1, halo(4)))
    do i = 1, steps
        call check(gcoll_start_all(halo))
        call check(gcoll_wait_all(halo))
        next = u(1:cells) + rate*(u(0:cells - 1) - 2*u(1:cells) + u(2:cells + 1))
        u(1:cells) = next
    end do

    ! A sine keeps its shape, and shrinks by the same factor at each step.
    error = maxval(abs(u(1:cells) - initial*(1 - 4*rate*sin(angle/2)**2)**steps))
    call check(gcoll_allreduce(world, error, error, 1_c_size_t, GCOLL_FLOAT64, GCOLL_MAX))
    if (rank == 0) print '(i0, a, es9.2)', ranks*cells, ' cells, largest error', error

contains

    subroutine check(status)
        integer, intent(in) :: status

        if (status /= GCOLL_OK) error stop gcoll_last_error()
    end subroutine
end program
