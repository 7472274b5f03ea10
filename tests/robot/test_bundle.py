"""The encoder's engine cache, against a mock of ONNX Runtime's TensorRT provider."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from omniloco_robot.common.bundle import EncoderNetwork, onnxruntime

TENSORRT, CPU = "TensorrtExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def built_models(monkeypatch, tmp_path):
    """The models for which the mock has built an engine."""
    models = []

    def create_session(model, session_options, providers, provider_options=None):
        options = provider_options[providers.index(TENSORRT)] if provider_options else {}
        # As in the real provider, the file name does not depend on the weights.
        path = Path(options.get("trt_engine_cache_path", tmp_path), "graph.engine")
        cache_enabled = options.get("trt_engine_cache_enable") == "True"
        if not (cache_enabled and path.exists()):
            models.append(model)
            path.write_bytes(model)
        elif path.read_bytes() == b"raises":
            raise RuntimeError("cannot deserialize the engine")
        elif path.read_bytes() == b"falls back":
            providers = [CPU]
        return SimpleNamespace(get_providers=lambda: providers)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_session)
    return models


def test_each_model_is_built_once(built_models):
    for model in (b"first", b"first", b"second", b"first", b"second"):
        assert EncoderNetwork(model).provider == TENSORRT
    assert built_models == [b"first", b"second"]


@pytest.mark.parametrize("content", [b"raises", b"falls back"])
def test_a_corrupt_engine_is_rebuilt_once(built_models, tmp_path, content):
    EncoderNetwork(b"model")
    [path] = tmp_path.glob("cache/**/*.engine")
    path.write_bytes(content)
    assert [EncoderNetwork(b"model").provider for _ in range(2)] == [TENSORRT] * 2
    assert len(built_models) == 2


def test_an_unwritable_cache_gives_a_warning_and_an_encoder(built_models, tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert EncoderNetwork(b"model").provider == TENSORRT
    assert "XDG_CACHE_HOME" in caplog.text
