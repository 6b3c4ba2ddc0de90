import csv
import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import sinc

GENES = ["TP53", "NA", "HLA-DRA", "let-7a*", "7SK", "1-Mar", "NKX2.1", "a gene", "ENSG00000000003.14", "Müller", "ID1"]
SAMPLES = ["001", "s-2", "3b", "T 4", "Zoë", "a.b", "17", "x,y", "p;q", "1e3"]


@st.composite
def generate_study(draw):
    genes = draw(st.lists(st.sampled_from(GENES), min_size=3, max_size=8, unique=True))
    samples = draw(st.lists(st.sampled_from(SAMPLES), min_size=2, max_size=6, unique=True))
    counts = draw(arrays(int, (len(genes), len(samples)), elements=st.integers(0, 10**7)))
    # One label must repeat. Otherwise the header of a single column is indistinguishable from a title.
    labels = [draw(st.sampled_from(["tumour", "5 µm", "a, b", 'the "odd" one', "0"])) for _ in samples]
    labels[-1] = labels[0]
    table = pd.DataFrame(counts / 4 if draw(st.booleans()) else counts, genes, samples)
    return table, pd.DataFrame({"label": labels}, samples)


def save_table(table, path, draw):
    """Write `table` in a format, dialect and encoding that `draw` selects, and return the path."""
    table = table.rename_axis(draw(st.sampled_from([None, "name"])))
    if draw(st.integers(0, 5)) == 5:
        table.to_excel(path := path.with_suffix(".xlsx"), startrow=draw(st.integers(0, 2)))
        return path
    delimiter = draw(st.sampled_from(",\t; "))
    text = table.to_csv(
        sep=delimiter,
        decimal="," if delimiter == ";" and draw(st.booleans()) else ".",
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        index_label=False if draw(st.booleans()) else None,
        lineterminator="\n",
    )
    preamble = draw(st.sampled_from(["", "# a comment, with commas\n", "Results\n\n"]))
    text = (preamble + text + "\n" * draw(st.integers(0, 2))).replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    is_gzipped = draw(st.booleans())
    path = path.with_suffix(".txt.gz" if is_gzipped else ".txt")
    path.write_bytes(gzip.compress(content) if is_gzipped else content)
    return path


@given(generate_study(), st.data())
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
def test_study_round_trips_in_any_format_and_encoding(study, data):
    counts, sheet = study
    written = counts
    if data.draw(st.booleans()):
        written = pd.concat([written, written.sum().to_frame("Total").T])
    if data.draw(st.booleans()):
        written = written.T
    with tempfile.TemporaryDirectory() as directory:
        table = save_table(written, Path(directory, "counts"), data.draw)
        adata = sinc.read_counts(table, save_table(sheet[::-1], Path(directory, "sheet"), data.draw))
    assert (list(adata.obs_names), list(adata.var_names)) == (list(counts.columns), list(counts.index))
    np.testing.assert_array_equal(adata.X, counts.T)
    assert adata.obs["label"].tolist() == sheet["label"].tolist()
