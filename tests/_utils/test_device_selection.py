import pytest
import torch

from tutlib import TutlibError
from tutlib._utils import devices
from tutlib._utils.devices import select_device
from tutlib._utils.distributed import join_process_group


def test_device_argument_overrides_variable_which_overrides_detection(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("TUTLIB_DEVICE", "cpu")
    assert select_device("auto").type == "cpu"
    assert select_device("cuda").type == "cuda"
    for value in ("", "auto"):
        monkeypatch.setenv("TUTLIB_DEVICE", value)
        assert select_device("auto").type == "cuda"


def test_device_error_names_source_of_value(monkeypatch):
    monkeypatch.setenv("TUTLIB_DEVICE", "gpu")
    with pytest.raises(TutlibError, match="^TUTLIB_DEVICE must be .* got 'gpu'"):
        select_device()
    with pytest.raises(TutlibError, match="^device must be .* got 'tpu'"):
        select_device("tpu")


CUDA_13_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
P100 = (6, 0)
T4 = (7, 5)


@pytest.fixture
def mock_machine(monkeypatch):
    """Return a function that sets the GPUs and the build that torch reports."""
    monkeypatch.delenv("TUTLIB_DEVICE")
    devices._report_cpu_fallback.cache_clear()

    def set_machine(capabilities=(), architectures=CUDA_13_ARCHITECTURES, has_mps=False, version="2.14.1"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"GPU {index}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
        monkeypatch.setattr(torch.version, "hip", None)
        monkeypatch.setattr(torch, "__version__", version)

    return set_machine


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        (P100, CUDA_13_ARCHITECTURES, "cpu"),
        ((7, 0), CUDA_13_ARCHITECTURES, "cpu"),
        (T4, CUDA_13_ARCHITECTURES, "cuda"),
        ((8, 9), CUDA_13_ARCHITECTURES, "cuda"),
        ((13, 0), CUDA_13_ARCHITECTURES, "cuda"),
        ((6, 1), ["sm_50", "sm_60"], "cuda"),
        ((12, 0), ["sm_86", "sm_90"], "cpu"),
        ((12, 0), ["sm_90", "compute_90"], "cuda"),
        ((12, 0), ["sm_90a", "compute_90a"], "cpu"),
        ((9, 0), ["sm_90a"], "cuda"),
        ((10, 3), ["sm_100f"], "cuda"),
        ((12, 0), ["compute_100f"], "cpu"),
        (P100, [], "cuda"),
    ],
)
def test_auto_selects_cuda_only_if_the_build_supports_it(mock_machine, capability, architectures, expected):
    mock_machine([capability], architectures)
    assert select_device() == torch.device(expected)


def test_auto_selects_rocm(mock_machine, monkeypatch):
    mock_machine([(11, 0)], ["gfx90a", "gfx1100"])
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert select_device() == torch.device("cuda")


def test_auto_selects_second_gpu_if_first_is_unsupported(mock_machine, capsys):
    mock_machine([P100, T4])
    assert select_device() == torch.device("cuda:1")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("version", "expected"),
    [("2.9.1", "cpu"), ("2.13.0", "cpu"), ("2.14.0.dev20260601", "cpu"), ("2.14.0", "mps"), ("3.0.0", "mps")],
)
def test_auto_selects_mps_from_torch_2_14(mock_machine, version, expected):
    mock_machine(has_mps=True, version=version)
    assert select_device() == torch.device(expected)


def test_cpu_fallback_is_reported_once_and_only_if_there_is_a_gpu(mock_machine, capsys):
    mock_machine()
    select_device()
    mock_machine([P100])
    select_device("cpu")
    assert capsys.readouterr().err == ""
    select_device()
    select_device()
    (line,) = capsys.readouterr().err.splitlines()
    assert "Using the CPU" in line and "sm_60" in line and "T4" in line


@pytest.mark.parametrize(
    ("name", "expected_message"), [("cuda", "sm_60"), ("cuda:0", "sm_60"), ("mps", "upgrade to torch 2.14")]
)
def test_select_device_rejects_unsupported_device(mock_machine, monkeypatch, name, expected_message):
    mock_machine([P100, T4], has_mps=True, version="2.13.0")
    with pytest.raises(TutlibError, match=rf"^device .*\(cuda:1, cpu\).*{expected_message}"):
        select_device(name)
    monkeypatch.setenv("TUTLIB_DEVICE", name)
    with pytest.raises(TutlibError, match=f"^TUTLIB_DEVICE .*{expected_message}"):
        select_device()


def test_torchrun_rejects_unsupported_gpu(mock_machine, monkeypatch):
    mock_machine([T4, P100])
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TutlibError, match="sm_60"), join_process_group(select_device()):
        pass
