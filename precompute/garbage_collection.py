"""Avoid scanning the million objects of torch and transformers, which takes 0.4 s each time."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_THRESHOLD = 100_000


@contextmanager
def raise_collection_threshold() -> Iterator[None]:
    """A batch's many objects then die young. As survivors they would trigger full collections."""
    original, *older = gc.get_threshold()
    is_raised = 0 < original < _YOUNG_THRESHOLD
    if is_raised:
        gc.set_threshold(_YOUNG_THRESHOLD, *older)
    try:
        yield
    finally:
        if is_raised:
            gc.set_threshold(original, *older)


@contextmanager
def freeze_imports() -> Iterator[None]:
    """For a command's first import of torch. No object that exists after it is ever collected."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def skip_teardown() -> Iterator[None]:
    """After `SystemExit(0)` inside it, the process ends without freeing its modules, in 2 s less.

    Threads are still joined, and all exit handlers that are registered inside it run first.
    """
    has_succeeded = False

    @atexit.register
    def exit_if_succeeded() -> None:
        if has_succeeded:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(0)

    try:
        yield
    except SystemExit as exit:
        has_succeeded = not exit.code
        raise
