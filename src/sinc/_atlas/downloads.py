"""Download published files into the user's cache, and keep the tables that are computed from them there."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

import sinc
from sinc._utils import write_atomically

_RETRY_COUNT = 2
_TIMEOUT_SECONDS = 30
"""The longest wait for a connection, or for the next bytes of a response."""


def get_cache_directory() -> Path:
    """Return the directory in the environment variable `SINC_CACHE`, or else the user's cache directory."""
    import platformdirs

    return Path(os.environ.get("SINC_CACHE") or platformdirs.user_cache_dir("sinc")).expanduser()


def download_file(url: str, sha256: str, name: str | None = None) -> Path:
    """Return the path of the cached copy of `url`. Download it if it is missing or does not have the hash `sha256`.

    The copy is called `name`, or else as in `url`.
    """
    import pooch

    def download(source: str, temporary_path: str, cache: Any) -> None:
        # pooch creates the file with mode 0600. A new one follows the umask, so that users can share the cache.
        Path(temporary_path).unlink()
        pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(source, temporary_path, cache)

    directory, name = get_cache_directory(), name or url.rpartition("/")[2]
    cache = pooch.Pooch(directory, "", {name: f"sha256:{sha256}"}, {name: url}, retry_if_failed=_RETRY_COUNT)
    remedy = f"Get it from {url} and put it in {directory}"
    try:
        return Path(cache.fetch(name, downloader=download))
    except PermissionError as error:
        raise PermissionError(
            f"{name} cannot be read from or written to {directory}. Change its permissions, or set SINC_CACHE to "
            "another directory."
        ) from error
    except OSError as error:  # The exceptions of requests are OSErrors.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP status {status}" if status else type(error).__name__
        raise OSError(f"{name} could not be downloaded ({cause}). {remedy}.") from error
    except ValueError as error:
        problem = "the response has the wrong checksum, as a proxy's login page would"
        raise OSError(f"{name} could not be downloaded: {problem}. {remedy}.") from error


def cache_table(name: str, compute_table: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """Return the numeric table that this version of sinc cached as `name`, or else compute it and try to cache it."""
    path = get_cache_directory() / f"{name}-{sinc.__version__}.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as arrays:
        index = pd.Index([tuple(row) if len(row) > 1 else row[0] for row in arrays["index"].tolist()])
        return pd.DataFrame(arrays["values"], index, arrays["columns"].tolist())
    table = compute_table()
    labels = {"index": table.index.to_frame().to_numpy(str), "columns": table.columns.to_numpy(str)}
    with suppress(OSError), write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, values=table.to_numpy(), **labels)
    return table
