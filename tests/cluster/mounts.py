"""What a host sees of the file system, as the shell commands that arrange it."""

import stat
from collections.abc import Iterable
from pathlib import Path
from shlex import quote

from .waiting import ClusterError

_SCRATCH = (Path("/tmp"), Path("/dev/shm"))


def mount_commands(visible: Iterable[Path], staging: Path) -> list[str]:
    """Cover the scratch directories, and any that bars the way to a visible path, with a tmpfs
    that holds only the visible paths. `staging` is an empty directory to assemble each in."""
    covers: dict[Path, list[Path]] = {directory: [] for directory in _SCRATCH}
    for path in _outermost(visible):
        barrier = next((step for step in [*reversed(path.parents), path] if _bars(step)), None)
        if barrier is not None:
            # A closed directory cannot be shown as it is, but its entries can.
            entries = [e for e in path.iterdir() if e.exists()] if _bars(path) else [path]
            covers.setdefault(barrier, []).extend(entries)

    stage = quote(str(staging))
    commands = ["mount -n -t sysfs sysfs /sys"]
    for directory, paths in covers.items():
        mode = "1777" if directory in _SCRATCH else "755"
        tmpfs = f"mount -n -t tmpfs -o mode={mode} tmpfs"
        if paths:
            commands.append(f"{tmpfs} {stage}")
            commands += [_bind(path, staging / path.relative_to(directory)) for path in paths]
            commands.append(f"mount -n --move {stage} {quote(str(directory))}")
        else:
            commands.append(f"{tmpfs} {quote(str(directory))}")
    return commands


def _outermost(paths: Iterable[Path]) -> list[Path]:
    """Both spellings of each path, less those that are already shown as part of another."""
    kept: list[Path] = []
    for path in sorted({spelling for given in paths for spelling in (given, given.resolve())}):
        if not path.exists():
            raise ClusterError(f"{path} cannot be shown to the cluster: it does not exist")
        if ".." not in path.parts and not any(path.is_relative_to(outer) for outer in kept):
            kept.append(path)
    return kept


def _bars(path: Path) -> bool:
    return path in _SCRATCH or (path.is_dir() and not path.stat().st_mode & stat.S_IXOTH)


def _bind(source: Path, target: Path) -> str:
    place = quote(str(target))
    create = f"mkdir -p {place}" if source.is_dir() else f"install -D /dev/null {place}"
    return f"{create}; mount -n --rbind {quote(str(source))} {place}"
