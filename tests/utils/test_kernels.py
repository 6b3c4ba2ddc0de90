"""Test that no kernel depends on another module of sinc. numba's cache hashes only the file that defines a kernel."""

import ast
import importlib
import inspect
import pkgutil

import pytest
from numba.extending import is_jitted

import sinc


def find_read_names(statement):
    """Return the names that `statement` reads when it runs. A function's decorators and annotations are excluded."""
    nodes = [statement]
    if isinstance(statement, ast.FunctionDef):
        nodes = [*statement.body, *statement.args.defaults]
    return {node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)}


def find_sinc_dependencies(source, kernel_name):
    """Return the names imported from sinc that a kernel reads, directly or through other definitions of `source`."""
    module = ast.parse(source)
    imported = set()
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.split(".")[0] == "sinc"):
            imported |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Import):
            imported |= {alias.asname or "sinc" for alias in node.names if alias.name.split(".")[0] == "sinc"}

    dependencies = {}
    for statement in module.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            dependencies[statement.name] = find_read_names(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for name in set().union(*map(find_read_names, targets)):
                dependencies[name] = find_read_names(statement.value)

    reachable, pending = set(), set(dependencies[kernel_name])
    while pending:
        reachable.add(name := pending.pop())
        pending |= dependencies.get(name, set()) - reachable
    return reachable & imported


def iterate_kernels():
    """Yield the module and the name of each function of sinc that numba compiles."""
    for module_info in pkgutil.walk_packages(sinc.__path__, "sinc."):
        module = importlib.import_module(module_info.name)
        for name, value in vars(module).items():
            if is_jitted(value) and value.py_func.__module__ == module.__name__:
                yield module, name


def test_no_kernel_reads_a_name_from_another_sinc_module():
    dependencies = {
        f"{module.__name__}.{name}": find_sinc_dependencies(inspect.getsource(module), name)
        for module, name in iterate_kernels()
    }
    assert {"sinc._counts.resampling._thin_entries", "sinc._counts.resampling._sample_binomial"} <= set(dependencies)
    assert {kernel: names for kernel, names in dependencies.items() if names} == {}


EXAMPLE_MODULE = """
import numpy as np
from sinc._counts import sparse
from sinc._counts.resampling import MAX_VALUE, compute_total as compute_sum
from sinc._utils import Array, compile_kernel

LOCAL_CONSTANT = 2
DERIVED_CONSTANT = 2 * MAX_VALUE

@compile_kernel
def helper(values: Array) -> float:
    return compute_sum(values)

@compile_kernel
def kernel(values: Array) -> float:
    return {expression}
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("np.sum(values) * LOCAL_CONSTANT", set()),
        ("MAX_VALUE", {"MAX_VALUE"}),
        ("DERIVED_CONSTANT", {"MAX_VALUE"}),
        ("helper(values)", {"compute_sum"}),
        ("sparse.BLOCK_SIZE", {"sparse"}),
    ],
)
def test_direct_and_indirect_dependencies_are_detected(expression, expected):
    assert find_sinc_dependencies(EXAMPLE_MODULE.format(expression=expression), "kernel") == expected
