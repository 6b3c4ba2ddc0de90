"""Read count files and sample sheets into AnnData objects."""

from sinc._readers.reading import read_counts

__all__ = ["read_counts"]
