"""One exception for each error code of gcoll.h."""


class Error(RuntimeError):
    """Its text says what failed, on which rank and node, and what to do."""


class ArgumentError(Error, ValueError):
    """A bad array, argument or name. The call changed nothing."""


class StateError(Error):
    """The request or communicator is in use, or was freed. The call changed nothing."""


class LaunchError(Error):
    """The program was not started by gcoll, or by another version."""


class ClaimedError(Error):
    """Another process is this rank."""


class ResourceError(Error):
    """Memory, descriptors or a system call failed."""


class PeerError(Error):
    """A rank ended or cannot be reached."""


class MismatchError(Error):
    """Ranks made different calls."""


class AbortedError(Error):
    """A rank aborted the communicator."""


class DeadlineError(Error):
    """A timeout passed."""


class LibraryError(Error):
    """libgcoll is missing, or too old for the call."""


_BY_CODE: dict[int, type[Error]] = {
    -1: ArgumentError,
    -2: StateError,
    -3: LaunchError,
    -4: ClaimedError,
    -5: ResourceError,
    -6: PeerError,
    -7: MismatchError,
    -8: AbortedError,
    -9: DeadlineError,
}


def error_class(code: int) -> type[Error]:
    return _BY_CODE.get(code, Error)
