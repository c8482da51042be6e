import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

from tutlib._utils.devices import enable_autocast, select_device
from tutlib.course.tools.gpu.simulation import simulate_gpu

REJECTED = {
    "add": lambda gpu, cpu: gpu + cpu,
    "stack_scalars": lambda gpu, cpu: torch.stack([gpu.sum(), cpu.sum()]),
    "numpy": lambda gpu, cpu: gpu.numpy(),
    "asarray": lambda gpu, cpu: np.asarray(gpu[0]),
    "gpu_index": lambda gpu, cpu: cpu[gpu > 0],
    "cpu_layer": lambda gpu, cpu: nn.Linear(2, 2)(gpu),
    "cpu_input": lambda gpu, cpu: nn.Linear(2, 2).cuda()(cpu),
    "cpu_generator": lambda gpu, cpu: torch.rand(2, device=gpu.device, generator=torch.Generator()),
    "integer_product": lambda gpu, cpu: gpu.long() @ gpu.long(),
}
ACCEPTED = {
    "cpu_scalar": (lambda gpu, cpu: cpu.sum() * gpu, "cuda"),
    "cpu_index": (lambda gpu, cpu: gpu[cpu > 0], "cuda"),
    "to_tensor": (lambda gpu, cpu: cpu.to(gpu), "cuda"),
    "to_dtype": (lambda gpu, cpu: gpu.to(torch.float64), "cuda"),
    "as_tensor": (lambda gpu, cpu: torch.as_tensor(cpu, device="cuda"), "cuda"),
    "zeros_like": (lambda gpu, cpu: torch.zeros_like(gpu), "cuda"),
    "deepcopy": (lambda gpu, cpu: copy.deepcopy(nn.Parameter(gpu)), "cuda"),
    "copy_to_cpu": (lambda gpu, cpu: cpu.copy_(gpu), "cpu"),
    "to_cpu": (lambda gpu, cpu: gpu.to("cpu"), "cpu"),
    "list_of_scalars": (lambda gpu, cpu: torch.tensor([gpu.sum()]), "cpu"),
}


@pytest.mark.parametrize("name", REJECTED)
def test_simulation_rejects_what_cuda_rejects(name):
    with simulate_gpu(torch.float16), pytest.raises((RuntimeError, TypeError), match="cuda:0"):
        REJECTED[name](torch.eye(2, device="cuda"), torch.eye(2))


@pytest.mark.parametrize("name", ACCEPTED)
def test_result_is_on_the_device_that_cuda_would_use(name):
    function, expected = ACCEPTED[name]
    with simulate_gpu(torch.float16):
        gpu = torch.eye(2, device="cuda")
        cpu = torch.eye(2)
        assert function(gpu, cpu).device.type == expected
        assert gpu.is_cuda
        assert cpu.is_cpu


@pytest.mark.parametrize(("dtype", "expected"), [(torch.bfloat16, 1), (torch.float16, 1 + 2**-9)])
def test_autocast_rounds_products_and_keeps_softmax_in_float32(dtype, expected):
    with simulate_gpu(dtype):
        device = select_device("cuda")
        values = torch.tensor([[1 + 2**-9]], device=device)
        with enable_autocast(device):
            product = values @ torch.ones(1, 1, device=device)
            assert product.softmax(1).dtype == torch.float32
        assert product.dtype == dtype
        assert product.item() == expected


@pytest.mark.parametrize(("dtype", "expected"), [(torch.bfloat16, 1), (torch.float16, 1 + 2**-12)])
def test_float32_convolution_rounds_to_tf32_on_newer_gpu_only(dtype, expected):
    with simulate_gpu(dtype):
        images = torch.full((1, 1, 1, 1), 1 + 2**-12, device="cuda")
        assert F.conv2d(images, torch.ones_like(images)).item() == expected


def test_safetensors_file_loads_onto_the_simulated_device(tmp_path):
    save_file({"weight": torch.eye(2)}, tmp_path / "weights.safetensors")
    with simulate_gpu(torch.float16):
        weight = load_file(tmp_path / "weights.safetensors", device="cuda")["weight"]
        assert weight.is_cuda
        assert weight.tolist() == [[1, 0], [0, 1]]
