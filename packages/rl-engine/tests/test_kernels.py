"""Each kernel against torch in fp64. The trainer's and the sampler's tests run them in whole models."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from rl_engine import cpu, kernels

if not kernels.suit([64]):
    pytest.skip("the kernels are for x86", allow_module_level=True)

from rl_engine.kernels import compiling, decoding, pointwise, products, simd, tree_attention


@pytest.fixture(autouse=True)
def _threads():
    torch.manual_seed(0)
    compiling.use_torchs_threads()


def assert_close(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), atol=2e-4, rtol=1e-5, equal_nan=True)


@pytest.mark.parametrize("rows", [1, 3, 4, 17, 130])
@pytest.mark.parametrize("columns", [1, 6, 601])
@pytest.mark.parametrize("threads", [1, 3])
def test_products_add_to_their_result_and_write_nowhere_else(rows, columns, threads):
    x, weight, framed = torch.randn(rows, 192), torch.randn(columns, 192), torch.randn(rows + 2, columns)
    expected = framed.double() + F.pad(x.double() @ weight.double().T, (0, 0, 1, 1))
    products.add_projection(framed[1:-1].numpy(), x.numpy(), weight.numpy(), threads)
    assert_close(framed, expected)

    grad, framed = torch.randn(rows, columns), torch.randn(columns + 2, 192)
    expected = framed.double() + F.pad(grad.double().T @ x.double(), (0, 0, 1, 1))
    products.add_large_product(framed[1:-1].numpy(), grad.T.numpy(), x.numpy(), threads)
    assert_close(framed, expected)


def test_a_projection_depends_on_neither_the_other_rows_nor_the_threads():
    x, weight = torch.randn(70, 256).numpy(), torch.randn(50, 256).numpy()
    together, alone = np.zeros((70, 50), np.float32), np.zeros((1, 50), np.float32)
    products.add_projection(together, x, weight, 3)
    products.add_projection(alone, x[41:42], weight, 1)
    np.testing.assert_array_equal(alone[0], together[41])


def test_weights_stay_resizable_for_fsdp():
    weight = torch.randn(512, 256)
    x = torch.randn(2, 3, 256)
    assert_close(cpu.product(x, weight), x @ weight.T)
    cpu.add_product(torch.zeros(3, 256), torch.randn(3, 512), weight)
    assert weight.untyped_storage().resize_(0).nbytes() == 0


def test_exp_is_as_exact_as_fp32():
    x = np.concatenate([np.linspace(-60, 0, 20001), -np.logspace(-30, 0, 1000)]).astype(np.float32)
    np.testing.assert_allclose([pointwise.exp(each) for each in x], np.exp(x.astype(float)), rtol=2e-7)
    assert pointwise.exp(np.float32(-np.inf)) == pointwise.exp(np.float32(-1e30)) == 0
    assert np.isnan(pointwise.exp(np.float32(np.nan)))


def test_swiglu_holds_for_extreme_values():
    gate = torch.cat([torch.tensor([0, 1e30, -1e30, 90, -90, torch.nan]), 5 * torch.randn(250)])[None]
    up = torch.randn_like(gate)
    expected = F.silu(gate.double()) * up
    pointwise.swiglu(gate.numpy(), up.numpy())
    assert_close(up, expected)


@pytest.mark.parametrize("spread", [1, 30])
def test_decoding_attends_to_the_prompt_and_to_its_own_tokens(spread):
    prompt_lengths, lengths, prompt_of_row = np.array([1, 150]), np.array([1, 7, 133]), np.array([0, 1, 0])
    q, (k, v) = spread * torch.randn(3, 2, 5, 64), torch.randn(2, 3, 2, 64)
    prompts, own = torch.randn(2, 2, 2, 150, 64), torch.randn(2, 3, 2, 140, 64)
    expected = []
    for row, (prompt, length) in enumerate(zip(prompt_of_row, lengths, strict=True)):
        seen = prompts[:, prompt, :, : prompt_lengths[prompt]], own[:, row, :, : length - 1]
        keys, values = torch.cat([*seen, torch.stack([k, v])[:, row, :, None]], 2).double()
        expected.append(F.scaled_dot_product_attention(q[row].double(), keys, values))
    new = [x.flatten(1).numpy() for x in (q, k, v)]
    decoding.attend(*new, 1 / 8, *prompts.numpy(), prompt_lengths, *own.numpy(), lengths, prompt_of_row)
    assert_close(q, torch.stack(expected))
    assert_close(own[1, 2, :, 132], v[2])


@pytest.mark.parametrize("threads", [1, 5])
def test_tree_attention_equals_a_dense_mask(threads):
    ends = np.repeat([300, 250, 141, 250, 300, 301], [130, 10, 1, 109, 50, 1])
    q, (k, v), grad = 4 * torch.randn(301, 2, 3, 64), torch.randn(2, 301, 2, 64), torch.randn(301, 2, 3, 64)
    out, grad_q, lse = torch.empty_like(q), torch.empty_like(q), torch.empty(2, 15, 64)
    grad_kv = torch.zeros(threads, 2, *k.shape)
    tree_attention.forward(*(x.numpy() for x in (out, lse, q, k, v)), 0.1, ends, threads)
    tree_attention.backward(*(x.numpy() for x in (grad_q, grad_kv, grad, out, lse, q, k, v)), 0.1, ends)

    q, k, v = (x.double().requires_grad_() for x in (q, k, v))
    token = torch.arange(301)[:, None]
    hidden = (token < token.T) | (token >= torch.from_numpy(ends))
    shares = (0.1 * torch.einsum("qhgd,khd->hgqk", q, k)).masked_fill(hidden, -torch.inf).softmax(-1)
    expected = torch.einsum("hgqk,khd->qhgd", shares, v)
    expected.backward(grad.double())
    for pair in zip((out, grad_q, *grad_kv.sum(0)), (expected, q.grad, k.grad, v.grad), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("trouble", ["no folder", "a full disk"])
def test_torch_keeps_its_thread_count_and_the_cache_is_not_needed(trouble, tmp_path):
    script = """
import resource, torch
torch.set_num_threads(1)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
from rl_engine import cpu
assert (cpu.product(torch.ones(1, 256), torch.ones(256, 256)) == 256).all()
assert torch.get_num_threads() == 1
from rl_engine.kernels.products import add_projection
assert add_projection.stats.cache_path is None
"""
    settings = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "" if trouble == "no folder" else str(tmp_path),
        "NUMBA_NUM_THREADS": "2",
    }
    subprocess.run([sys.executable, "-B", "-c", script], env=os.environ | settings, check=True)


@pytest.mark.skipif(simd.LANES == 8, reason="this is the AVX2 build")
def test_the_avx2_build_passes_too(tmp_path):
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not cache_is_not_needed"]
    done = subprocess.run(command, env=os.environ | avx2, capture_output=True, text=True)
    assert done.returncode == 0 and "1 skipped" in done.stdout, done.stdout
