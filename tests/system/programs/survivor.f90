! Runs checked allreduces, and shrinks after each failure. It reports as churn.c does.
program survivor
    use, intrinsic :: iso_c_binding, only: c_int
    use gcoll
    implicit none

    interface
        integer(c_int) function getpid() bind(c)
            import
        end function
    end interface

    type(gcoll_comm) :: comm, survivors
    character(len=4096) :: directory
    character(len=16) :: name
    integer :: report

    call get_command_argument(1, directory)
    if (gcoll_comm_get('world', comm) /= GCOLL_OK) error stop gcoll_last_error()
    write (name, '(i0)') gcoll_rank(comm)
    open (newunit=report, file=trim(directory)//'/'//trim(name))
    write (report, '(a, i0)') 'pid ', getpid()
    do while (run_until_stopped() /= GCOLL_OK)
        write (report, '(2a)') 'error ', gcoll_last_error()
        flush (report)
        if (gcoll_comm_shrink(comm, survivors) /= GCOLL_OK) error stop gcoll_last_error()
        if (gcoll_comm_free(comm) /= GCOLL_OK) error stop gcoll_last_error()
        comm = survivors
    end do
    write (report, '(a)') 'done'

contains

    integer function run_until_stopped() result(status)
        integer, allocatable :: members(:)
        integer :: own(2), sums(2), i
        logical :: listed, stops

        allocate (members(gcoll_size(comm)))
        do i = 1, size(members)
            members(i) = gcoll_world_rank(comm, i - 1)
        end do
        listed = .false.
        do
            inquire (file=trim(directory)//'/stop', exist=stops)
            own = [2**members(gcoll_rank(comm) + 1), merge(1, 0, stops)]
            status = gcoll_allreduce(comm, own, sums, 2_c_size_t, GCOLL_INT32, GCOLL_SUM)
            if (status /= GCOLL_OK) return
            if (sums(1) /= sum(2**members)) error stop 'the sum does not hold'
            if (.not. listed) write (report, '(a, *(1x, i0))') 'members', members
            flush (report)
            listed = .true.
            if (sums(2) > 0) return
        end do
    end function
end program
