"""Extract a zip or tar archive, or a gzipped HDF5 file."""

import gzip
import re
import shutil
from pathlib import Path

ARCHIVE_PATTERN = re.compile(r"\.(?:zip|tgz|tar(?:\.(?:gz|bz2|xz))?|h(?:df)?5\w*\.gz)$", re.IGNORECASE)


def extract_archive(path: Path, output: Path) -> Path:
    """Extract `path` as the file or directory `output`. Return it or, if it has only one entry, that entry."""
    if output.suffix.lower().startswith((".h5", ".hdf5")) and path.suffix.lower() == ".gz":
        with gzip.open(path) as source, output.open("wb") as target:
            shutil.copyfileobj(source, target)
    elif path.suffix.lower() == ".zip":
        shutil.unpack_archive(path, output, "zip")
    else:
        shutil.unpack_archive(path, output, "tar", filter="data")
    while len(entries := list(output.glob("[!._]*"))) == 1:  # macOS adds __MACOSX and hidden files.
        output = entries[0]
    return output
