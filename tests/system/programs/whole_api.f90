! Calls every function of the Fortran module, on at least 3 ranks, and checks the answers.
program whole_api
    use, intrinsic :: iso_c_binding, only: c_associated, c_f_pointer, c_null_ptr, c_ptr
    use, intrinsic :: iso_fortran_env, only: int64, real32
    use gcoll
    implicit none

    integer(c_size_t), parameter :: one = 1, two = 2
    type(gcoll_comm) :: world
    integer :: me, n, i

    call ok(gcoll_comm_get('world     ', world))
    me = gcoll_rank(world)
    n = gcoll_size(world)
    call communicators()
    call reductions()
    call blocks()
    call uneven_blocks()
    call requests()
    call shared_memory()
    call without_gpus()
    call rejections()
    print '(a, i0, a)', 'rank ', me, ' is right'

contains

    subroutine ok(status)
        integer, intent(in) :: status

        if (status /= GCOLL_OK) error stop gcoll_last_error()
    end subroutine

    subroutine expect(holds, what)
        logical, intent(in) :: holds
        character(len=*), intent(in) :: what

        if (.not. holds) error stop 'wrong: '//what
    end subroutine

    subroutine refused(status, code, words)
        integer, intent(in) :: status, code
        character(len=*), intent(in) :: words

        call expect(status == code, 'the code for '//words)
        call expect(index(gcoll_last_error(), words) > 0, words//' in '//gcoll_last_error())
    end subroutine

    subroutine communicators()
        type(gcoll_comm) :: reversed, pair, left

        call ok(gcoll_comm_split(world, merge(-1, 0, me == 0), -me, reversed))
        call expect(c_associated(reversed%handle) .neqv. me == 0, 'a negative color')
        if (me > 0) call expect(gcoll_world_rank(reversed, 0) == n - 1, 'split')
        call ok(gcoll_comm_free(reversed))
        if (me /= 0 .and. me /= 2) return
        call ok(gcoll_comm_create(world, [2, 0], pair))
        call expect(gcoll_rank(pair) == 1 - me/2, 'create')
        call refused(gcoll_comm_set_name(pair, '  '), GCOLL_ERR_ARGUMENT, 'the name is empty')
        call ok(gcoll_comm_set_name(pair, '%s'//achar(27)//' ends  '))
        if (me == 0) call ok(gcoll_comm_abort(pair))
        call refused(gcoll_barrier(pair), GCOLL_ERR_ABORTED, "on '%s? ends' failed")
        call refused(gcoll_barrier(pair), GCOLL_ERR_ABORTED, 'abort')
        call ok(gcoll_comm_shrink(pair, left))
        call expect(gcoll_world_rank(left, 0) == 2, 'shrink')
        call ok(gcoll_barrier(left))
    end subroutine

    subroutine reductions()
        integer(int64) :: grid(3, 4)
        integer :: total, block(2)
        integer, allocatable :: at_root
        real(real32) :: mean
        character(len=5) :: word

        call ok(gcoll_barrier(world))
        word = merge('hello', '     ', me == 1)
        call ok(gcoll_broadcast(world, word, len(word, c_size_t), GCOLL_UINT8, 1))
        call expect(word == 'hello', 'broadcast')
        call ok(gcoll_allreduce(world, 1, total, one, GCOLL_INT32, GCOLL_SUM))
        call expect(total == n, 'allreduce of a constant')
        call ok(gcoll_allreduce(world, 2.0*me, mean, one, GCOLL_FLOAT32, GCOLL_AVG))
        call expect(abs(mean - (n - 1)) < 1e-6, 'allreduce of an expression')
        grid = me
        call ok(gcoll_allreduce(world, grid(:, 2:3), grid(:, 2:3), 6*one, GCOLL_INT64, GCOLL_MAX))
        call expect(all(grid(:, 2:3) == n - 1) .and. all(grid(:, [1, 4]) == me), 'whole columns')
        block = me
        call assumed_size(block)
        call expect(all(block == n - 1), 'an assumed-size array')
        call ok(gcoll_allreduce(world, block(2:1), block(2:1), 0*one, GCOLL_INT32, GCOLL_SUM))
        if (me == 2) allocate (at_root)
        call ok(gcoll_reduce(world, me + 5, at_root, one, GCOLL_INT32, GCOLL_MIN, 2))
        if (me == 2) call expect(at_root == 5, 'reduce')
        call ok(gcoll_reduce_scatter(world, [(i, i=1, 2*n)], block, two, GCOLL_INT32, GCOLL_SUM))
        call expect(all(block == n*(2*me + [1, 2])), 'reduce_scatter')
    end subroutine

    subroutine assumed_size(values)
        integer, intent(inout) :: values(*)

        call ok(gcoll_allreduce(world, values, values, two, GCOLL_INT32, GCOLL_MAX))
    end subroutine

    subroutine blocks()
        integer :: each(n), mine
        integer, allocatable :: at_root(:)

        call ok(gcoll_allgather(world, me*me, each, one, GCOLL_INT32))
        call expect(all(each == [(i*i, i=0, n - 1)]), 'allgather')
        call ok(gcoll_alltoall(world, [(100*me + i, i=0, n - 1)], each, one, GCOLL_INT32))
        call expect(all(each == [(100*i + me, i=0, n - 1)]), 'alltoall')
        if (me == 1) allocate (at_root(n))
        call ok(gcoll_gather(world, me + 7, at_root, one, GCOLL_INT32, 1))
        if (me == 1) call expect(all(at_root == [(i + 7, i=0, n - 1)]), 'gather')
        call ok(gcoll_scatter(world, at_root, mine, one, GCOLL_INT32, 1))
        call expect(mine == me + 7, 'scatter')
    end subroutine

    ! Rank r contributes r + 1 elements.
    subroutine uneven_blocks()
        integer(c_size_t) :: counts(n), offsets(n), own(n)
        integer :: got(n*(n + 1)/2), sent((me + 1)*n), j

        counts = [(i, i=1, n)]
        offsets = counts*(counts - 1)/2
        sent = me
        call ok(gcoll_allgatherv(world, sent, got, counts, offsets, GCOLL_INT32))
        call expect(all(got == [((i, j=0, i), i=0, n - 1)]), 'allgatherv')
        own = me + 1
        sent = [((100*me + i, j=0, me), i=0, n - 1)]
        call ok(gcoll_alltoallv(world, sent, own, own*(counts - 1), got, counts, offsets, &
            GCOLL_INT32))
        call expect(all(got == [((100*i + me, j=0, i), i=0, n - 1)]), 'alltoallv')
    end subroutine

    subroutine requests()
        integer, target, asynchronous :: mine, total, neighbours
        type(gcoll_request) :: summing, ring(2)
        logical :: done
        integer :: round

        call ok(gcoll_allreduce(world, mine, total, one, GCOLL_INT32, GCOLL_SUM, summing))
        call ok(gcoll_send(world, mine, one, GCOLL_INT32, modulo(me + 1, n), 9, ring(1)))
        call ok(gcoll_recv(world, neighbours, one, GCOLL_INT32, modulo(me - 1, n), 9, ring(2)))
        do round = 1, 3
            mine = round*me
            total = -1
            call ok(gcoll_start(summing))
            call refused(gcoll_request_free(summing), GCOLL_ERR_STATE, 'active')
            done = round == 1
            if (done) call ok(gcoll_wait(summing))
            do while (.not. done)
                call ok(gcoll_test(summing, done))
            end do
            call expect(total == round*n*(n - 1)/2, 'a prepared allreduce')
            call ok(gcoll_start_all(ring))
            call ok(gcoll_wait_all(ring(2:1:-1)))
            call expect(neighbours == round*modulo(me - 1, n), 'prepared messages')
        end do
        call ok(gcoll_request_free(summing))
        call ok(gcoll_send(world, mine, one, GCOLL_INT32, GCOLL_RANK_NONE, 0))
    end subroutine

    subroutine shared_memory()
        integer(c_size_t), parameter :: count = 65536
        integer, pointer, contiguous :: values(:)
        type(c_ptr) :: memory

        call ok(gcoll_alloc(4*count, memory))
        call c_f_pointer(memory, values, [count])
        call expect(all(values == 0), 'fresh memory')
        values = me
        call ok(gcoll_allreduce(world, values, values, count, GCOLL_INT32, GCOLL_SUM))
        call expect(all(values == n*(n - 1)/2), 'a sum in the memory of gcoll_alloc')
        call ok(gcoll_free(memory))
        call refused(gcoll_free(memory), GCOLL_ERR_ARGUMENT, 'freed already')
        call refused(gcoll_alloc(-one, memory), GCOLL_ERR_SYSTEM, 'no room')
        call expect(.not. c_associated(memory), 'the result of a failed gcoll_alloc')
    end subroutine

    subroutine without_gpus()
        type(gcoll_comm) :: unset
        type(c_ptr) :: nccl

        call ok(gcoll_comm_set_stream(world, c_null_ptr))
        call refused(gcoll_comm_set_stream(unset, c_null_ptr), GCOLL_ERR_ARGUMENT, 'NULL')
        call refused(gcoll_nccl_get('elsewhere ', nccl), GCOLL_ERR_ARGUMENT, "'elsewhere'")
        call refused(gcoll_nccl_of(unset, nccl), GCOLL_ERR_ARGUMENT, 'NULL')
    end subroutine

    subroutine rejections()
        integer :: grid(2, 2), pair(2)
        type(gcoll_comm) :: unset

        grid = 0
        call refused(gcoll_allreduce(world, grid(1, :), pair, two, GCOLL_INT32, GCOLL_SUM), &
            GCOLL_ERR_ARGUMENT, 'gcoll_allreduce: a buffer is not contiguous')
        call refused(gcoll_comm_get('nowhere', unset), GCOLL_ERR_ARGUMENT, 'nowhere')
        call refused(gcoll_allreduce(world, grid, pair(2:1:-1), two, GCOLL_INT32, GCOLL_SUM), &
            GCOLL_ERR_ARGUMENT, 'not contiguous')
        call refused(gcoll_allgatherv(world, 1, grid, [one, one], [0*one, one], GCOLL_INT32), &
            GCOLL_ERR_ARGUMENT, 'has 2 entries')
        call refused(gcoll_barrier(unset), GCOLL_ERR_ARGUMENT, 'NULL')
        call refused(gcoll_allreduce(world, grid, pair, -one, GCOLL_INT32, GCOLL_SUM), &
            GCOLL_ERR_ARGUMENT, 'count')
        call ok(gcoll_barrier(world))
    end subroutine
end program
