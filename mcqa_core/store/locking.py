"""Inter-process locks that a killed holder cannot keep, on any file system."""

import errno
import time
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

# Longer than the 60 seconds for which NFS caches a file's attributes.
LEASE_SECONDS: float = 120
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP)


def create_lock(path: Path) -> BaseFileLock:
    """An unacquired `flock` on `path` or, on a file system without it, a lease beside `path`.

    filelock's own fallback never expires if its holder was on another host. ENOLCK is raised, as
    it may be transient while another process holds the `flock`.
    """
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
        lock.release()
    except Timeout:
        pass
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
        return SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
    return lock


def is_held(lock: BaseFileLock) -> bool:
    """Whether a live process holds `lock`. Does not block."""
    try:
        with lock.acquire(blocking=False):
            return False
    except Timeout:
        if not isinstance(lock, SoftFileLease):
            return True
        return time.time() - Path(lock.lock_file).stat().st_mtime < LEASE_SECONDS


def is_lost(lock: BaseFileLock) -> bool:
    """Whether an acquired `lock` was taken over, as a suspended holder's lease can be."""
    return isinstance(lock, SoftFileLease) and not lock.is_lock_held_by_us


def describe_lock(lock: BaseFileLock) -> str:
    if isinstance(lock, SoftFileLease) and (owner := lock.owner):
        return (
            f"Process {owner.pid} on {owner.hostname} holds {lock.lock_file}, which expires "
            f"{LEASE_SECONDS:g} seconds after that process stops."
        )
    return f"The lock file is {lock.lock_file}."
