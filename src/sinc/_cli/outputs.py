"""Check the paths of a command's output files, and write either all of the files or none."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from sinc._utils import check_writable, write_atomically

TABLE_SUFFIXES = (".csv", ".tsv")
PREDICTION_SUFFIXES = (*TABLE_SUFFIXES, ".h5ad")
REPORT_SUFFIXES = (".html",)

OutputSpec = tuple[Path | None, Collection[str]]
"""An output's path, or None if it was not requested, and its allowed suffixes. An empty collection allows any."""


def check_outputs(outputs: Iterable[OutputSpec], *inputs: Path | None) -> None:
    """Raise an error if one of `outputs` is repeated, is not writable, has a wrong suffix or would change `inputs`."""
    paths = [(path.expanduser().resolve(), suffixes) for path, suffixes in outputs if path]
    sources = [path.expanduser().resolve() for path in inputs if path and path.expanduser().exists()]
    for index, (path, suffixes) in enumerate(paths):
        if path in dict(paths[:index]):
            raise ValueError(f"Two outputs have the same path, {path}. Pass a different path for each.")
        if any(_would_change_input(path, source) for source in sources):
            raise ValueError(f"{path} is an input, or is inside one. Pass another path for the output.")
        check_writable(path)
        if suffixes and path.suffix.lower() not in suffixes:
            raise ValueError(f"The output {path.name} must end in {' or '.join(suffixes)}.")


def _would_change_input(output: Path, source: Path) -> bool:
    """Return whether writing `output` would change the input file or directory `source`.

    A zarr store and the directory of a MatrixMarket file accept no output. Any other directory accepts an output that
    does not replace a sample's file.
    """
    from sinc._readers.sample_file import SampleFile
    from sinc._readers.stores import is_store

    if source not in output.parents:
        return output.exists() and output.samefile(source)
    is_protected = is_store(source) or any(output.parent.glob("*.mtx*"))
    return is_protected or (output.is_file() and SampleFile.from_path(output) is not None)


def write_outputs(writers: Mapping[Path | None, Callable[[Path], object]]) -> None:
    """Call each of `writers` with a temporary path, and rename the files to their keys once all are complete.

    A writer whose key is None is skipped. After an error, every existing file is unchanged.
    """
    with ExitStack() as pending_renames:
        for path in filter(None, writers):
            try:
                writers[path](pending_renames.enter_context(write_atomically(path)))
            except OSError as error:
                raise OSError(f"Cannot write {path}: {error.strerror or error}. No file was changed.") from error
