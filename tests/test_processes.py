"""Test sinc under the conditions of clusters and containers. Most tests start a subprocess."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import anndata as ad
import pytest
from commands import run_command

import sinc

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these need fork, signals and resource limits")
PREDICT = "import anndata, sinc; cells = anndata.read_h5ad('query.h5ad'); sinc.tl.predict(cells, 'model.sinc')"


@pytest.fixture(autouse=True)
def input_files(small_query, small_model):
    small_query.write_h5ad("query.h5ad")
    small_model.save("model.sinc")


def run_python(code, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=240)


def read_python_output(code, **variables):
    result = run_python(code, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.fixture(scope="module")
def bulk_model():
    return sinc.tl.train(sinc.datasets.simulate(), "label", key_added=None)


FORKED_POOL = """
import multiprocessing
{setup}
def run_task(method):
    import sinc
    samples = sinc.datasets.simulate()
    try:
        if method == "predict":
            sinc.tl.predict(samples, "bulk.sinc")
        else:
            sinc.tl.train(samples, "label", method=method)
    except RuntimeError as error:
        return "spawn" if '"spawn"' in str(error) else error
    return (samples.obs["sinc_label"] == samples.obs["label"]).mean() > 0.9
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map(run_task, ["sinc", "plda", "predict"]))
"""


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("import jax, sinc; sinc.tl.predict(sinc.datasets.simulate(), 'bulk.sinc')", "True"),
        ("import sinc; sinc.tl.train(sinc.datasets.simulate(), 'label', key_added=None)", "spawn"),
        ("import jax; jax.numpy.ones(3).sum()", "spawn"),
    ],
    ids=["JAX is only imported", "sinc started JAX", "JAX started before sinc was imported"],
)
def test_a_forked_pool_trains_a_network_or_names_spawn(setup, expected, bulk_model):
    bulk_model.save("bulk.sinc")
    assert read_python_output(FORKED_POOL.format(setup=setup)) == [expected, "True", "True"]


def test_the_training_step_is_cached_on_disk_and_the_jax_configuration_is_unchanged(tmp_path):
    code = """
import jax, sinc
events, before = [], dict(jax.config.values)
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
sinc.tl.train(sinc.datasets.simulate(), "label", n_steps=20, key_added=None)
jax.jit(lambda x: x + 1)(1.0)
print(events.count("/jax/compilation_cache/cache_hits"), jax.config.values == before)
"""
    assert [read_python_output(code, XDG_CACHE_HOME=tmp_path) for _ in range(2)] == [["0", "True"], ["1", "True"]]
    (executable,) = (tmp_path / "sinc/jax").iterdir()
    executable.write_bytes(b"truncated")
    assert read_python_output(code, XDG_CACHE_HOME=tmp_path, PYTHONWARNINGS="error::UserWarning") == ["0", "True"]


FILTER_GENES = """
import sinc
samples = sinc.datasets.simulate()
sinc.pp.filter_genes(samples)
print(samples.var.iloc[:, -1].any())
"""


def test_no_writable_cache_is_needed():
    package = shutil.copytree(Path(sinc.__file__).parent, "site/sinc", ignore=shutil.ignore_patterns("__pycache__"))
    # A file at the path of a cache directory blocks it even for root, who ignores permissions.
    for directory in {path.parent for path in Path(package).rglob("*.py")}:
        (directory / "__pycache__").touch()
    blocked = Path("blocked").resolve()
    blocked.touch()
    assert read_python_output(FILTER_GENES, PYTHONPATH="site", HOME=blocked, XDG_CACHE_HOME=blocked) == ["True"]


RUN_IN_FORKS = """
import json, multiprocessing, os, resource, signal, tempfile, pandas, sinc
from sinc._cli import main
sinc.tl.predict, sinc.tl.train, sinc.read_counts  # The forks share these imports, which are slow.
def run_case(case, stderr_path):
    os.dup2(os.open(stderr_path, os.O_WRONLY | os.O_TRUNC), 2)
    run(*case)
{definition}
for case in {cases}:
    with tempfile.NamedTemporaryFile("r") as stderr:
        process = multiprocessing.get_context("fork").Process(target=run_case, args=(case, stderr.name))
        process.start()
        process.join()
        print(json.dumps([process.exitcode, stderr.read()]), flush=True)
"""


def run_in_forks(definition, cases):
    """Call the function `run` of the code `definition` on each of `cases`, and return each exit code and stderr."""
    result = run_python(RUN_IN_FORKS.format(definition=definition, cases=cases))
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_full_disk_gives_one_error_and_changes_no_file(small_query):
    small_query.layers["dense"] = small_query.X.toarray()
    # These strings exceed the default size of HDF5's metadata cache.
    small_query.uns["barcodes"] = [f"AAACCCGGGTTTAAAC-{index}" for index in range(150_000)]
    small_query.write_h5ad("large.h5ad")
    predict = "predict large.h5ad --model model.sinc -o out.h5ad"
    train = "train large.h5ad --label cell_type --method plda -o out.sinc"
    # This also fills numba's cache, which could not be written under the limit.
    assert run_command(predict) == run_command(train) == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    definition = """
def run(line, max_bytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    main(line.split())
"""
    cases = [(predict, 8192), (predict, 200_000), (predict, 4_000_000), (train, 8192)]
    for (line, _), (exit_code, stderr) in zip(cases, run_in_forks(definition, cases), strict=True):
        assert exit_code == 1
        *log_lines, message = stderr.splitlines()
        assert message == f"sinc: error: Cannot write {line.split()[-1]}: File too large. No file was changed."
        assert all(log_line.startswith("sinc: ") for log_line in log_lines)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_saving_a_model_to_a_full_disk_raises_an_os_error():
    code = """
import resource, sinc
model = sinc.load("model.sinc")
for max_bytes in (200_000, 8192):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    try:
        model.save("copy.sinc")
    except OSError as error:
        print("too large" in str(error))
"""
    assert read_python_output(code) == ["True", "True"]
    assert sorted(path.name for path in Path().iterdir()) == ["model.sinc", "query.h5ad"]


def test_a_signal_during_output_leaves_the_existing_file_unchanged():
    Path("out.csv").write_text("earlier")
    definition = """
def run(number):
    def write_partially(table, file, **_):
        file.write("half")
        os.kill(os.getpid(), number)
    pandas.DataFrame.to_csv = write_partially
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main("predict query.h5ad --model model.sinc -o out.csv".split())
"""
    cases = [(int(signal.SIGINT),), (int(signal.SIGTERM),)]
    for (number,), (exit_code, _) in zip(cases, run_in_forks(definition, cases), strict=True):
        assert exit_code in (-number, 128 + number)
    assert Path("out.csv").read_text() == "earlier"


def test_a_replaced_file_keeps_its_mode(small_model):
    Path("model.sinc").chmod(0o600)
    small_model.save("model.sinc")
    assert Path("model.sinc").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({"OMP_NUM_THREADS": 1}, 1), ({"SLURM_CPUS_PER_TASK": 1}, 1), ({"OMP_NUM_THREADS": 1, "SINC_NUM_THREADS": 3}, 3)],
)
def test_a_limit_on_cores_is_respected(monkeypatch, query, model, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    pool_sizes = []
    create_pool = sinc._utils.threads.ThreadPoolExecutor

    def record_pool_size(size, **options):
        pool_sizes.append(size)
        return create_pool(size, **options)

    monkeypatch.setattr("sinc._utils.threads.ThreadPoolExecutor", record_pool_size)
    sinc.tl.predict(ad.concat([query] * 3, index_unique="-"), model, adapt=False, n_replicates=0)
    assert set(pool_sizes) == {expected}


def test_training_starts_jax_within_the_limits_and_does_not_import_scikit_learn():
    code = """
import os, sys, jax, sinc
get_devices = jax.devices
def print_environment():
    print(os.environ["PJRT_NPROC"], os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
    return get_devices()
jax.devices = print_environment
sinc.tl.train(sinc.read_counts("query.h5ad"), "cell_type", n_steps=1)
print("PJRT_NPROC" in os.environ, *(name for name in ("flax", "optax", "sklearn") if name in sys.modules))
"""
    assert read_python_output(code, SLURM_CPUS_PER_TASK=1) == ["1", "false", "False", "flax", "optax"]


def test_prediction_needs_no_slow_import_and_writes_no_progress_bar_to_a_log_file():
    code = f"""
import sys, time
from sinc._pipeline.predictor import Predictor
predict_block = Predictor.predict_block
Predictor.predict_block = lambda *arguments: time.sleep(2.2) or predict_block(*arguments)
{PREDICT}
sinc.tl.explain(cells, "model.sinc")
print(*sys.modules)
"""
    result = run_python(code)
    assert result.returncode == 0, result.stderr
    assert not {"jax", "sklearn", "scipy.stats", "matplotlib"} & set(result.stdout.split())
    assert "labelled 60 cells" in result.stderr
    assert "labelling:" not in result.stderr


@pytest.mark.usefixtures("download_cache")
def test_the_installed_command_can_fetch_a_reference_and_write_a_report(query):
    query[::5].copy().write_h5ad("query.h5ad")
    arguments = "annotate query.h5ad --tissue pancreas -o out.h5ad --report out.html"
    subprocess.run([Path(sys.executable).with_name("sinc"), *arguments.split()], check=True, timeout=240)
    assert ad.read_h5ad("out.h5ad").obs["sinc_status"].mode()[0] == "ok"
