"""How the commands for data and models show their work, and save it."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from edgectl.errors import InputError

QUIET_S = 2.0  # Work that ends sooner shows no progress in a log.


def refuse_overwriting(output: Path, sources: Iterable[Path]) -> None:
    """Also refuses a missing folder now, and not after the work is done."""
    if not output.absolute().parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")
    for source in sources:
        if output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"{output} is also read by this command: write to another file")


def check_model_path(output: Path, suffix: str, command: str) -> None:
    """A slip in -o must not put a model in the place of data or a config."""
    given = output.suffix.lower()
    if given in (".csv", ".tsv", ".txt", ".xlsx", ".html", ".toml"):
        raise InputError(f"-o {output}: a model is an .onnx or .npz file")
    if given in (".onnx", ".npz") and given != suffix:
        raise InputError(f"-o {output}: '{command}' writes an {suffix} file")


def save_onnx(content: bytes, output: Path, command: str) -> None:
    """Only once onnxruntime has run it. Says what it gives from what."""
    from edgectl.models.predictor import Predictor
    from edgectl.saving import replacing

    check_model_path(output, ".onnx", command)
    predictor = Predictor(content)
    with replacing(output) as file:
        file.write(content)
    outputs, inputs = (
        ", ".join(each.name for each in side) for side in (predictor.outputs, predictor.inputs)
    )
    show(f"{output}: {outputs} from {inputs}")


def printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\u3000" else "?" for char in text)


def show(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(f"Note: {note}"), err=True)


@contextmanager
def showing_progress() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal; elsewhere a line now and then."""
    if not sys.stderr.isatty():
        due_s = time.monotonic() + QUIET_S

        def log(doing: str, done: float) -> None:
            nonlocal due_s
            if time.monotonic() >= due_s:
                due_s = time.monotonic() + QUIET_S
                click.echo(printable(f"{doing} ... {done:.0%}" if done else f"{doing} ..."), err=True)

        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Starting", total=1.0001)
        yield lambda doing, done: bar.update(task, description=printable(doing), completed=done)
