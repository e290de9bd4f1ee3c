"""The op under torch's machinery, and the swap of linear layers."""

import copy

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import autotune
from autotune import Problem
from autotune.ops import custom_op  # noqa: F401 (registers the op)
from tests.ops.support import int8, integers, product, tuned

LINEAR = Problem(m=16, n=24, k=40, dtype="fp32", layout_b="col", bias="fp32")


def floats(*shape):
    return integers(*shape, dtype=torch.float32).requires_grad_()


def test_opcheck_with_gradients():
    tuned(LINEAR)
    arguments = floats(2, 5, 40), floats(24, 40).detach().t().requires_grad_(), floats(24)
    results = torch.library.opcheck(torch.ops.autotune.matmul, arguments)
    assert set(results.values()) == {"SUCCESS"}


def test_opcheck_with_scales():
    arguments = int8(5, 40), int8(40, 24), None, torch.ones(24), torch.ones(5), None, torch.bfloat16
    results = torch.library.opcheck(torch.ops.autotune.matmul, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("a", "b"),
    [((2, 5, 8), (8, 4)), ((8,), (3, 8, 4)), ((3, 1, 5, 8), (2, 8, 4)), ((2, 5, 8), (8,))],
)
def test_gradients_are_torchs(a, b):
    inputs = floats(*a), floats(*b), floats(b[-1] if len(b) > 1 else 1)
    ours = autotune.matmul(*inputs[:2], bias=inputs[2], relu=True, use="library")
    theirs = (inputs[0] @ inputs[1] + inputs[2]).relu()
    weights = floats(*ours.shape)
    gradients = [torch.autograd.grad(result, inputs, weights) for result in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_one_compiled_graph_serves_every_m(launches):
    tuned(LINEAR)
    model, graphs = autotune.swap_linear(nn.Linear(40, 24)), []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for m in (3, 16, 50):
        x = floats(2, m, 40)
        torch.testing.assert_close(compiled(x), nn.functional.linear(x, model.weight, model.bias))
    assert [m for _, m, _ in launches] == [6, 32, 100]
    assert len(graphs) == 1


def test_inductor_keeps_the_weights_strides(launches):
    winner = tuned(LINEAR)
    x, weight, bias = (t.detach() for t in (floats(5, 40), floats(24, 40), floats(24)))
    compiled = torch.compile(lambda: autotune.matmul(x, weight.t(), bias=bias), fullgraph=True)
    assert torch.equal(compiled(), (product(x, weight.t()) + bias).float())
    [(source, _, buffers)] = launches
    assert (source, buffers[1].address) == (winner.source, weight.data_ptr())


def test_a_tracer_sees_the_op_and_not_an_empty_tensor():
    def function(a, b):
        return autotune.matmul(a, b, use="library")

    a, b = integers(4, 8), integers(8, 4)
    assert torch.equal(make_fx(function)(a, b)(-a, b), -a @ b)
    assert torch.equal(torch.vmap(function, (0, None))(a[:, None], b), a[:, None] @ b)


def test_swapping_changes_nothing_but_the_call(launches):
    class Own(nn.Linear):
        pass

    tuned(LINEAR)
    model = nn.Sequential(nn.Linear(40, 24), nn.ReLU(), Own(24, 8))
    original, x, hooked = copy.deepcopy(model), floats(2, 5, 40), []
    model[0].register_forward_hook(lambda *_: hooked.append(True))
    parameters = dict(model.named_parameters())
    assert autotune.swap_linear(model) is model
    torch.testing.assert_close(model(x), original(x))
    assert len(launches) == len(hooked) == 1
    assert all(parameters[name] is each for name, each in model.named_parameters())
    assert model.state_dict().keys() == original.state_dict().keys()


def test_a_swapped_layer_leaves_fp64_and_autocast_to_torch(launches):
    layer = autotune.swap_linear(nn.Linear(40, 24))
    with torch.autocast("cpu"):
        assert layer(floats(5, 40)).dtype == torch.bfloat16
    assert layer.double()(floats(5, 40).double()).dtype == torch.float64
    assert not launches


def test_forward_derivatives_are_refused_and_never_zero():
    a, b = floats(5, 40).detach(), floats(40, 24).detach()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: autotune.matmul(x, b), (a,), (a,))
    model = nn.Sequential(nn.Linear(40, 24))
    _, wanted = torch.func.jvp(model, (a,), (a,))
    autotune.swap_linear(model)
    assert torch.equal(torch.func.jvp(model, (a,), (a,))[1], wanted)


@pytest.mark.parametrize("use", ["kernel", "library"])
def test_autocast_gives_torchs_type_and_values(use):
    a, b = floats(5, 40), floats(40, 24)
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = autotune.matmul(a, b, use=use), a @ b
    assert ours.dtype == torch.bfloat16 and torch.equal(ours, theirs)


def test_a_negative_scale_before_relu_is_refused():
    keywords = {"scale": torch.tensor([-0.5]), "relu": True, "out_dtype": torch.float16}
    with pytest.raises(ValueError, match="scale: with relu"):
        autotune.matmul(int8(5, 40), int8(40, 24), **keywords, use="kernel")


def test_switches_and_types_may_be_spelt_as_in_a_config():
    a, b = floats(5, 40), floats(40, 24)
    found = autotune.matmul(a, b, swiglu="false", relu="no", out_dtype="fp32")
    assert torch.equal(found, a @ b)


def test_a_batch_invariant_layer_keeps_our_kernel_under_autocast(launches):
    layer = autotune.swap_linear(nn.Linear(40, 24), batch_invariant=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(floats(5, 40)).dtype == torch.bfloat16
    assert len(launches) == 1
