import logging
from types import SimpleNamespace
from unittest import mock

import pytest

from sinc._nn import runtime


def test_failing_jax_plugin_warns_and_names_the_device(monkeypatch):
    cpu = SimpleNamespace(platform="cpu", device_kind="cpu")
    error = RuntimeError("Unable to initialize backend 'cuda'")
    monkeypatch.setattr("jax.devices", mock.Mock(side_effect=[error, [cpu]]))
    with pytest.warns(UserWarning, match="plugin failed to start, so the networks run on the cpu: Unable .* 'cuda'"):
        assert runtime._start_jax.__wrapped__() == "cpu"


def test_accelerator_is_logged(monkeypatch, caplog):
    monkeypatch.setattr("jax.devices", lambda: [SimpleNamespace(platform="gpu", device_kind="NVIDIA H100")])
    with caplog.at_level(logging.INFO):
        assert runtime._start_jax.__wrapped__() == "gpu"
    assert "JAX runs on NVIDIA H100" in caplog.text
