"""Time one method in a fresh process, compilation included: speed.py METHOD N_TRAIN N_PREDICT"""

import contextlib
import importlib
import json
import resource
import sys
import time

import tasks
from methods import METHODS

IMPORTS = {
    "sinc": ["sinc"],
    "celltypist": ["celltypist"],
    "actinn": ["actinn_jax", "scanpy"],
}

if __name__ == "__main__":
    method, n_train, n_predict = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    for module in IMPORTS.get(method.split("-")[0], ["scanpy", "sklearn.svm"]):
        importlib.import_module(module)
    cells = tasks.make_timing_atlas(n_train + n_predict)
    reference, query = cells[:n_train].copy(), cells[n_train:].copy()
    truth = query.obs.pop("label").to_numpy(str)
    del cells
    with contextlib.redirect_stdout(sys.stderr):
        start = time.perf_counter()
        predict = METHODS[method](reference)
        train_end = time.perf_counter()
        labels = predict(query)
        predict_end = time.perf_counter()
    print(
        json.dumps(
            {
                "method": method,
                "train_s": round(train_end - start, 2),
                "predict_s": round(predict_end - train_end, 2),
                "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
                "agreement": round(float((labels.astype(str) == truth).mean()), 3),  # A sanity check: the sets overlap.
            }
        )
    )
