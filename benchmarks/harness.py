"""Timing, logging and command-line dispatch for the benchmark scripts."""

import logging
import sys
import time
import warnings
from collections.abc import Callable

import pandas as pd


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def silence_sinc() -> None:
    logging.getLogger("sinc").setLevel(logging.WARNING)
    warnings.simplefilter("ignore")


def print_selected_table(**tables: Callable[..., pd.DataFrame | pd.Series]) -> None:
    """Call the function of `tables` that the first command-line argument names, with the others, and print CSV."""
    if len(sys.argv) < 2 or sys.argv[1] not in tables:
        sys.exit("Name a table:\n" + "\n".join(f"  {name}: {function.__doc__}" for name, function in tables.items()))
    silence_sinc()
    tables[sys.argv[1]](*sys.argv[2:]).to_csv(sys.stdout, float_format="%.4g")
