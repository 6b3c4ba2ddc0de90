"""Write files atomically."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds. A replaced file keeps its mode."""
    target = Path(path).expanduser().resolve()
    check_writable(target)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".sinc-") as directory:
        temporary_path = Path(directory) / target.name
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)


def check_writable(path: Path) -> None:
    """Raise an OSError if `path` is a directory, or if its parent directory does not exist."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path.name}: the directory {path.parent} does not exist. Create it.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory. Pass the path of a file.")
