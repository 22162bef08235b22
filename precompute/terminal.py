"""Results go to standard output; messages and progress go to standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TimeRemainingColumn,
)
from rich.text import Text

_output = Console(highlight=False)
_messages = Console(stderr=True, highlight=False)


def print_result(content: RenderableType) -> None:
    """Text is not wrapped, so that a path or a prompt can be copied."""
    _output.print(content, soft_wrap=isinstance(content, Text))


def print_message(message: str, style: str = "") -> None:
    _messages.print(Text(message, style), soft_wrap=True)


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        speed = task.finished_speed or task.speed
        return Text(f"{speed:.3g} questions/s" if speed else "")


@contextmanager
def open_progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the finished count, at the start and after each batch."""
    columns = (BarColumn(), MofNCompleteColumn(), _RateColumn(), TimeRemainingColumn(True, True))
    with Progress(title, *columns, console=_messages, speed_estimate_period=600) as progress:

        def update(finished_count: int) -> None:
            if not progress.tasks:  # a resumed run's earlier work must not count in its rate
                progress.add_task(title, total=total, completed=finished_count)
                progress.advance(progress.task_ids[0], 0)
            progress.update(progress.task_ids[0], completed=finished_count)

        yield update
