! gcoll for Fortran. Compile this file with the program: a .mod file would serve one compiler only.
!
! The functions, their arguments and their rules are those of the C headers, except that:
!  - `request` is optional, and so is a buffer that C allows to be NULL;
!  - a buffer is a scalar or a contiguous array of any type and rank;
!  - an array of ranks or requests brings its own length.
! Ranks and offsets count from 0.
module gcoll
    use, intrinsic :: iso_c_binding
    implicit none
    private

    public :: c_size_t
    public :: gcoll_last_error, gcoll_comm_get, gcoll_rank, gcoll_size, gcoll_world_rank
    public :: gcoll_comm_split, gcoll_comm_create, gcoll_comm_abort, gcoll_comm_free
    public :: gcoll_comm_shrink, gcoll_comm_set_name, gcoll_alloc, gcoll_free
    public :: gcoll_barrier, gcoll_broadcast, gcoll_reduce, gcoll_allreduce, gcoll_reduce_scatter
    public :: gcoll_allgather, gcoll_alltoall, gcoll_gather, gcoll_scatter
    public :: gcoll_allgatherv, gcoll_alltoallv, gcoll_send, gcoll_recv
    public :: gcoll_start, gcoll_test, gcoll_wait, gcoll_start_all, gcoll_wait_all
    public :: gcoll_request_free, gcoll_comm_set_stream, gcoll_nccl_get, gcoll_nccl_of

    ! Each handle is C's pointer.
    type, public :: gcoll_comm
        type(c_ptr) :: handle = c_null_ptr
    end type
    type, public :: gcoll_request
        type(c_ptr) :: handle = c_null_ptr
    end type

    integer(c_int), parameter, public :: GCOLL_OK = 0, GCOLL_ERR_ARGUMENT = -1, &
        GCOLL_ERR_STATE = -2, GCOLL_ERR_LAUNCH = -3, GCOLL_ERR_CLAIMED = -4, &
        GCOLL_ERR_SYSTEM = -5, GCOLL_ERR_PEER = -6, GCOLL_ERR_MISMATCH = -7, &
        GCOLL_ERR_ABORTED = -8, GCOLL_ERR_TIMEOUT = -9
    integer(c_int), parameter, public :: GCOLL_INT8 = 0, GCOLL_UINT8 = 1, GCOLL_INT32 = 2, &
        GCOLL_UINT32 = 3, GCOLL_INT64 = 4, GCOLL_UINT64 = 5, GCOLL_FLOAT16 = 6, &
        GCOLL_BFLOAT16 = 7, GCOLL_FLOAT32 = 8, GCOLL_FLOAT64 = 9
    integer(c_int), parameter, public :: GCOLL_SUM = 0, GCOLL_PROD = 1, GCOLL_MIN = 2, &
        GCOLL_MAX = 3, GCOLL_AVG = 4, GCOLL_BAND = 5, GCOLL_BOR = 6, GCOLL_BXOR = 7
    integer(c_int), parameter, public :: GCOLL_RANK_NONE = -1

    integer(c_int), parameter, public :: GCOLL_VERSION_MAJOR = 0, GCOLL_VERSION_MINOR = 3, &
        GCOLL_VERSION_PATCH = 0, &
        GCOLL_VERSION = GCOLL_VERSION_MAJOR * 10000 + GCOLL_VERSION_MINOR * 100 + GCOLL_VERSION_PATCH

    ! Why this module rejected a call, until the library has a later error.
    character(len=160) :: rejection = ''
    !$omp threadprivate(rejection)

    ! The C functions that share their arguments with others.
    abstract interface
        integer(c_int) function comm_function(comm) bind(c)
            import
            type(c_ptr), value :: comm
        end function
        integer(c_int) function request_function(request) bind(c)
            import
            type(c_ptr), value :: request
        end function
        integer(c_int) function requests_function(requests, n) bind(c)
            import
            type(c_ptr), intent(in) :: requests(*)
            integer(c_int), value :: n
        end function
        integer(c_int) function reduction_function(comm, in, out, count, type, op, request) bind(c)
            import
            type(c_ptr), value :: comm, in, out, request
            integer(c_size_t), value :: count
            integer(c_int), value :: type, op
        end function
        integer(c_int) function exchange_function(comm, in, out, count, type, request) bind(c)
            import
            type(c_ptr), value :: comm, in, out, request
            integer(c_size_t), value :: count
            integer(c_int), value :: type
        end function
        integer(c_int) function rooted_function(comm, in, out, count, type, root, request) bind(c)
            import
            type(c_ptr), value :: comm, in, out, request
            integer(c_size_t), value :: count
            integer(c_int), value :: type, root
        end function
        integer(c_int) function message_function(comm, buf, count, type, peer, tag, request) bind(c)
            import
            type(c_ptr), value :: comm, buf, request
            integer(c_size_t), value :: count
            integer(c_int), value :: type, peer, tag
        end function
    end interface
    procedure(comm_function), bind(c, name='gcoll_rank') :: c_rank
    procedure(comm_function), bind(c, name='gcoll_size') :: c_size
    procedure(comm_function), bind(c, name='gcoll_comm_abort') :: c_comm_abort
    procedure(comm_function), bind(c, name='gcoll_comm_free') :: c_comm_free
    procedure(request_function), bind(c, name='gcoll_start') :: c_start
    procedure(request_function), bind(c, name='gcoll_wait') :: c_wait
    procedure(request_function), bind(c, name='gcoll_request_free') :: c_request_free
    procedure(requests_function), bind(c, name='gcoll_start_all') :: c_start_all
    procedure(requests_function), bind(c, name='gcoll_wait_all') :: c_wait_all
    procedure(reduction_function), bind(c, name='gcoll_allreduce') :: c_allreduce
    procedure(reduction_function), bind(c, name='gcoll_reduce_scatter') :: c_reduce_scatter
    procedure(exchange_function), bind(c, name='gcoll_allgather') :: c_allgather
    procedure(exchange_function), bind(c, name='gcoll_alltoall') :: c_alltoall
    procedure(rooted_function), bind(c, name='gcoll_gather') :: c_gather
    procedure(rooted_function), bind(c, name='gcoll_scatter') :: c_scatter
    procedure(message_function), bind(c, name='gcoll_send') :: c_send
    procedure(message_function), bind(c, name='gcoll_recv') :: c_recv

    interface
        integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
            import
            type(c_ptr), value :: text
        end function
        type(c_ptr) function c_last_error() bind(c, name='gcoll_last_error')
            import
        end function
        integer(c_int) function c_comm_get(name, comm) bind(c, name='gcoll_comm_get')
            import
            character(kind=c_char), intent(in) :: name(*)
            type(c_ptr) :: comm
        end function
        integer(c_int) function c_comm_set_name(comm, name) bind(c, name='gcoll_comm_set_name')
            import
            type(c_ptr), value :: comm
            character(kind=c_char), intent(in) :: name(*)
        end function
        integer(c_int) function c_world_rank(comm, rank) bind(c, name='gcoll_world_rank')
            import
            type(c_ptr), value :: comm
            integer(c_int), value :: rank
        end function
        integer(c_int) function c_comm_split(comm, color, key, new_comm) &
            bind(c, name='gcoll_comm_split')
            import
            type(c_ptr), value :: comm
            integer(c_int), value :: color, key
            type(c_ptr) :: new_comm
        end function
        integer(c_int) function c_comm_create(comm, ranks, n, new_comm) &
            bind(c, name='gcoll_comm_create')
            import
            type(c_ptr), value :: comm
            integer(c_int), intent(in) :: ranks(*)
            integer(c_int), value :: n
            type(c_ptr) :: new_comm
        end function
        integer(c_int) function c_comm_shrink(comm, survivors) bind(c, name='gcoll_comm_shrink')
            import
            type(c_ptr), value :: comm
            type(c_ptr) :: survivors
        end function
        integer(c_int) function c_alloc(bytes, memory) bind(c, name='gcoll_alloc')
            import
            integer(c_size_t), value :: bytes
            type(c_ptr) :: memory
        end function
        integer(c_int) function c_free(memory) bind(c, name='gcoll_free')
            import
            type(c_ptr), value :: memory
        end function
        integer(c_int) function c_barrier(comm, request) bind(c, name='gcoll_barrier')
            import
            type(c_ptr), value :: comm, request
        end function
        integer(c_int) function c_broadcast(comm, buf, count, type, root, request) &
            bind(c, name='gcoll_broadcast')
            import
            type(c_ptr), value :: comm, buf, request
            integer(c_size_t), value :: count
            integer(c_int), value :: type, root
        end function
        integer(c_int) function c_reduce(comm, in, out, count, type, op, root, request) &
            bind(c, name='gcoll_reduce')
            import
            type(c_ptr), value :: comm, in, out, request
            integer(c_size_t), value :: count
            integer(c_int), value :: type, op, root
        end function
        integer(c_int) function c_allgatherv(comm, in, out, counts, offsets, type, request) &
            bind(c, name='gcoll_allgatherv')
            import
            type(c_ptr), value :: comm, in, out, request
            integer(c_size_t), intent(in) :: counts(*), offsets(*)
            integer(c_int), value :: type
        end function
        integer(c_int) function c_alltoallv(comm, in, in_counts, in_offsets, out, out_counts, &
            out_offsets, type, request) bind(c, name='gcoll_alltoallv')
            import
            type(c_ptr), value :: comm, in, out, request
            integer(c_size_t), intent(in) :: in_counts(*), in_offsets(*), out_counts(*), &
                out_offsets(*)
            integer(c_int), value :: type
        end function
        integer(c_int) function c_test(request, done) bind(c, name='gcoll_test')
            import
            type(c_ptr), value :: request
            integer(c_int) :: done
        end function
        integer(c_int) function c_comm_set_stream(comm, stream) &
            bind(c, name='gcoll_comm_set_stream')
            import
            type(c_ptr), value :: comm, stream
        end function
        integer(c_int) function c_nccl_get(name, nccl_comm) bind(c, name='gcoll_nccl_get')
            import
            character(kind=c_char), intent(in) :: name(*)
            type(c_ptr) :: nccl_comm
        end function
        integer(c_int) function c_nccl_of(comm, nccl_comm) bind(c, name='gcoll_nccl_of')
            import
            type(c_ptr), value :: comm
            type(c_ptr) :: nccl_comm
        end function
    end interface

contains

    function gcoll_last_error() result(sentence)
        character(len=:), allocatable :: sentence
        character(kind=c_char), pointer :: letters(:)
        type(c_ptr) :: text

        if (rejection /= '') then
            sentence = trim(rejection)
        else
            text = c_last_error()
            call c_f_pointer(text, letters, [c_strlen(text)])
            allocate (character(len=size(letters)) :: sentence)
            sentence(:) = transfer(letters, sentence)
        end if
    end function

    integer function gcoll_comm_get(name, comm) result(status)
        character(len=*), intent(in) :: name
        type(gcoll_comm), intent(out) :: comm

        status = noted(c_comm_get(trim(name)//c_null_char, comm%handle))
    end function

    integer function gcoll_rank(comm) result(status)
        type(gcoll_comm), intent(in) :: comm

        status = noted(c_rank(comm%handle))
    end function

    integer function gcoll_size(comm) result(status)
        type(gcoll_comm), intent(in) :: comm

        status = noted(c_size(comm%handle))
    end function

    integer function gcoll_world_rank(comm, rank) result(status)
        type(gcoll_comm), intent(in) :: comm
        integer(c_int), intent(in) :: rank

        status = noted(c_world_rank(comm%handle, rank))
    end function

    integer function gcoll_comm_split(comm, color, key, new_comm) result(status)
        type(gcoll_comm), intent(in) :: comm
        integer(c_int), intent(in) :: color, key
        type(gcoll_comm), intent(out) :: new_comm

        status = noted(c_comm_split(comm%handle, color, key, new_comm%handle))
    end function

    integer function gcoll_comm_create(comm, ranks, new_comm) result(status)
        type(gcoll_comm), intent(in) :: comm
        integer(c_int), intent(in) :: ranks(:)
        type(gcoll_comm), intent(out) :: new_comm

        status = noted(c_comm_create(comm%handle, ranks, size(ranks, kind=c_int), new_comm%handle))
    end function

    integer function gcoll_comm_shrink(comm, survivors) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(gcoll_comm), intent(out) :: survivors

        status = noted(c_comm_shrink(comm%handle, survivors%handle))
    end function

    integer function gcoll_comm_set_name(comm, name) result(status)
        type(gcoll_comm), intent(in) :: comm
        character(len=*), intent(in) :: name

        status = noted(c_comm_set_name(comm%handle, trim(name)//c_null_char))
    end function

    integer function gcoll_comm_abort(comm) result(status)
        type(gcoll_comm), intent(in) :: comm

        status = noted(c_comm_abort(comm%handle))
    end function

    integer function gcoll_comm_free(comm) result(status)
        type(gcoll_comm), intent(in) :: comm

        status = noted(c_comm_free(comm%handle))
    end function

    integer function gcoll_alloc(bytes, memory) result(status)
        integer(c_size_t), intent(in) :: bytes
        type(c_ptr), intent(out) :: memory

        memory = c_null_ptr
        status = noted(c_alloc(bytes, memory))
    end function

    integer function gcoll_free(memory) result(status)
        type(c_ptr), intent(in) :: memory

        status = noted(c_free(memory))
    end function

    integer function gcoll_barrier(comm, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(gcoll_request), intent(out), target, optional :: request

        status = noted(c_barrier(comm%handle, slot(request)))
    end function

    integer function gcoll_broadcast(comm, buf, count, type, root, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(inout), target, asynchronous, optional :: buf(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, root
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_broadcast', buf)
        if (status /= GCOLL_OK) return
        status = noted(c_broadcast(comm%handle, address(buf), count, type, root, slot(request)))
    end function

    integer function gcoll_reduce(comm, in, out, count, type, op, root, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, op, root
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_reduce', in, out)
        if (status /= GCOLL_OK) return
        status = noted(c_reduce(comm%handle, address(in), address(out), count, type, op, root, &
            slot(request)))
    end function

    integer function gcoll_allreduce(comm, in, out, count, type, op, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, op
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_allreduce', in, out)
        if (status /= GCOLL_OK) return
        status = noted(c_allreduce(comm%handle, address(in), address(out), count, type, op, &
            slot(request)))
    end function

    integer function gcoll_reduce_scatter(comm, in, out, count, type, op, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, op
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_reduce_scatter', in, out)
        if (status /= GCOLL_OK) return
        status = noted(c_reduce_scatter(comm%handle, address(in), address(out), count, type, op, &
            slot(request)))
    end function

    integer function gcoll_allgather(comm, in, out, count, type, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_allgather', in, out)
        if (status /= GCOLL_OK) return
        status = noted(c_allgather(comm%handle, address(in), address(out), count, type, &
            slot(request)))
    end function

    integer function gcoll_alltoall(comm, in, out, count, type, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_alltoall', in, out)
        if (status /= GCOLL_OK) return
        status = noted(c_alltoall(comm%handle, address(in), address(out), count, type, &
            slot(request)))
    end function

    integer function gcoll_gather(comm, in, out, count, type, root, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, root
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_gather', in, out)
        if (status /= GCOLL_OK) return
        status = noted(c_gather(comm%handle, address(in), address(out), count, type, root, &
            slot(request)))
    end function

    integer function gcoll_scatter(comm, in, out, count, type, root, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, root
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_scatter', in, out)
        if (status /= GCOLL_OK) return
        status = noted(c_scatter(comm%handle, address(in), address(out), count, type, root, &
            slot(request)))
    end function

    integer function gcoll_allgatherv(comm, in, out, counts, offsets, type, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: counts(:), offsets(:)
        integer(c_int), intent(in) :: type
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_allgatherv', in, out)
        if (status /= GCOLL_OK) return
        status = lengths_checked('gcoll_allgatherv', comm, [size(counts), size(offsets)])
        if (status /= GCOLL_OK) return
        status = noted(c_allgatherv(comm%handle, address(in), address(out), counts, offsets, &
            type, slot(request)))
    end function

    integer function gcoll_alltoallv(comm, in, in_counts, in_offsets, out, out_counts, &
        out_offsets, type, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: in(..)
        type(*), intent(inout), target, asynchronous, optional :: out(..)
        integer(c_size_t), intent(in) :: in_counts(:), in_offsets(:), out_counts(:), out_offsets(:)
        integer(c_int), intent(in) :: type
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_alltoallv', in, out)
        if (status /= GCOLL_OK) return
        status = lengths_checked('gcoll_alltoallv', comm, [size(in_counts), size(in_offsets), &
            size(out_counts), size(out_offsets)])
        if (status /= GCOLL_OK) return
        status = noted(c_alltoallv(comm%handle, address(in), in_counts, in_offsets, &
            address(out), out_counts, out_offsets, type, slot(request)))
    end function

    integer function gcoll_send(comm, buf, count, type, peer, tag, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(in), target, asynchronous, optional :: buf(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, peer, tag
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_send', buf)
        if (status /= GCOLL_OK) return
        status = noted(c_send(comm%handle, address(buf), count, type, peer, tag, slot(request)))
    end function

    integer function gcoll_recv(comm, buf, count, type, peer, tag, request) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(*), intent(inout), target, asynchronous, optional :: buf(..)
        integer(c_size_t), intent(in) :: count
        integer(c_int), intent(in) :: type, peer, tag
        type(gcoll_request), intent(out), target, optional :: request

        status = buffers_checked('gcoll_recv', buf)
        if (status /= GCOLL_OK) return
        status = noted(c_recv(comm%handle, address(buf), count, type, peer, tag, slot(request)))
    end function

    integer function gcoll_start(request) result(status)
        type(gcoll_request), intent(in) :: request

        status = noted(c_start(request%handle))
    end function

    integer function gcoll_test(request, done) result(status)
        type(gcoll_request), intent(in) :: request
        logical, intent(out) :: done
        integer(c_int) :: flag

        flag = 0
        status = noted(c_test(request%handle, flag))
        done = flag /= 0
    end function

    integer function gcoll_wait(request) result(status)
        type(gcoll_request), intent(in) :: request

        status = noted(c_wait(request%handle))
    end function

    integer function gcoll_start_all(requests) result(status)
        type(gcoll_request), intent(in) :: requests(:)

        status = noted(c_start_all([requests%handle], size(requests, kind=c_int)))
    end function

    integer function gcoll_wait_all(requests) result(status)
        type(gcoll_request), intent(in) :: requests(:)

        status = noted(c_wait_all([requests%handle], size(requests, kind=c_int)))
    end function

    integer function gcoll_request_free(request) result(status)
        type(gcoll_request), intent(in) :: request

        status = noted(c_request_free(request%handle))
    end function

    integer function gcoll_comm_set_stream(comm, stream) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(c_ptr), intent(in) :: stream

        status = noted(c_comm_set_stream(comm%handle, stream))
    end function

    integer function gcoll_nccl_get(name, nccl_comm) result(status)
        character(len=*), intent(in) :: name
        type(c_ptr), intent(out) :: nccl_comm

        status = noted(c_nccl_get(trim(name)//c_null_char, nccl_comm))
    end function

    integer function gcoll_nccl_of(comm, nccl_comm) result(status)
        type(gcoll_comm), intent(in) :: comm
        type(c_ptr), intent(out) :: nccl_comm

        status = noted(c_nccl_of(comm%handle, nccl_comm))
    end function

    integer function noted(outcome) result(status)
        integer(c_int), intent(in) :: outcome

        if (outcome < 0) rejection = ''
        status = outcome
    end function

    ! A compiler's copy of a section would be gone before a prepared request used it.
    integer function buffers_checked(caller, first, second) result(status)
        character(len=*), intent(in) :: caller
        type(*), intent(in), optional :: first(..), second(..)

        status = GCOLL_OK
        if (present(first)) then
            if (.not. is_contiguous(first)) status = GCOLL_ERR_ARGUMENT
        end if
        if (present(second)) then
            if (.not. is_contiguous(second)) status = GCOLL_ERR_ARGUMENT
        end if
        if (status /= GCOLL_OK) rejection = caller// &
            ': a buffer is not contiguous; copy the section to an array of its own'
    end function

    integer function lengths_checked(caller, comm, lengths) result(status)
        character(len=*), intent(in) :: caller
        type(gcoll_comm), intent(in) :: comm
        integer, intent(in) :: lengths(:)
        integer :: ranks

        status = GCOLL_OK
        ranks = gcoll_size(comm)
        if (minval(lengths) >= ranks) return
        status = GCOLL_ERR_ARGUMENT
        write (rejection, '(2a, i0, a, i0, a)') caller, ': an array of counts or offsets has ', &
            minval(lengths), ' entries; give one for each of the ', ranks, ' ranks'
    end function

    type(c_ptr) function address(buffer)
        type(*), intent(in), target, asynchronous, optional :: buffer(..)

        address = c_null_ptr
        if (.not. present(buffer)) return
        if (size(buffer, kind=c_size_t) /= 0) address = c_loc(buffer)
    end function

    type(c_ptr) function slot(request)
        type(gcoll_request), intent(in), target, optional :: request

        slot = c_null_ptr
        if (present(request)) slot = c_loc(request%handle)
    end function
end module
