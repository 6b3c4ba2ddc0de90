"""Time sinc's commands and a linear SVM script on a small study, including imports: startup.py"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import tasks
from harness import measure_seconds

N_ROUNDS = 3
READ_CODE = "import sys, anndata; cells = anndata.read_h5ad(sys.argv[1])"
NORMALIZE_CODE = f"""{READ_CODE}
import pickle, sklearn.preprocessing, sklearn.svm
values = (1e4 * sklearn.preprocessing.normalize(cells.X, "l1")).log1p()
"""
FIT_CODE = "pickle.dump(sklearn.svm.LinearSVC().fit(values, cells.obs['label'].to_numpy()), open('svm', 'wb'))"
PREDICT_CODE = "cells.obs.assign(prediction=pickle.load(open('svm', 'rb')).predict(values)).to_csv('svm.csv')"
SINC_EXECUTABLE = Path(sys.executable).with_name("sinc")
COMMANDS = {
    "read the query": [sys.executable, "-c", READ_CODE, "query.h5ad"],
    "SVM, train": [sys.executable, "-c", NORMALIZE_CODE + FIT_CODE, "reference.h5ad"],
    "SVM, predict": [sys.executable, "-c", NORMALIZE_CODE + PREDICT_CODE, "query.h5ad"],
    "sinc train": [SINC_EXECUTABLE, "train", "reference.h5ad", "--label", "label", "-o", "model.sinc"],
    "sinc predict": [SINC_EXECUTABLE, "predict", "query.h5ad", "--model", "model.sinc", "-o", "predictions.csv"],
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name, cells in zip(("reference", "query"), tasks.SUITES["cells"]["pancreas_donors"]()[0], strict=True):
            cells.write_h5ad(f"{directory}/{name}.h5ad")
        run_command = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        rounds = [
            {name: measure_seconds(partial(run_command, command)) for name, command in COMMANDS.items()}
            for _ in range(1 + N_ROUNDS)
        ]
    # The first round fills the cache of compiled code.
    print(pd.DataFrame(rounds[1:]).median().round(2).to_string())
