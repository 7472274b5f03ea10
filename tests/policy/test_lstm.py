"""The CPU's LSTM, with torch's own in float64 as its oracle."""

import copy

import torch
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.policy.lstm import Lstm
from omniloco_ray.policy.networks import DifferentialActor


def run_with_gradients(module, *arguments):
    """Return the outputs, and a random projection's gradient for the parameters and inputs."""
    *outputs, hidden_state = module(*arguments)
    weights = torch.randn(outputs[0].shape, generator=torch.manual_seed(1))
    inputs = [value for value in arguments if getattr(value, "requires_grad", False)]
    gradients = torch.autograd.grad((outputs[0] * weights).sum(), [*module.parameters(), *inputs])
    return [*outputs, hidden_state, *gradients]


def assert_matches_torch(module, *arguments, tolerance=2e-5):
    actual = run_with_gradients(module, *arguments)
    doubles = [value.double() if torch.is_tensor(value) else value for value in arguments]
    with torch.autocast("cpu", enabled=False):
        expected = run_with_gradients(copy.deepcopy(module).double(), *doubles)
    for value, reference in zip(actual, expected, strict=True):
        assert (value - reference).abs().max() <= tolerance * max(reference.abs().max(), 1)


@given(
    st.integers(1, 6),
    st.integers(1, 5),
    st.sampled_from([4, 7, 64, 100]),
    st.sampled_from([0.01, 1, 30]),
)
def test_outputs_and_gradients_match_torch(step_count, num_envs, width, input_std):
    torch.manual_seed(0)
    lstm = Lstm(9, width)
    inputs = (input_std * torch.randn(step_count, num_envs, 9)).requires_grad_()
    assert_matches_torch(lstm, inputs, torch.randn(num_envs, lstm.hidden_state_size))


@given(st.integers(1, 7), st.integers(1, 4), st.integers(1, 3))
def test_a_held_embedding_equals_a_repeated_one(step_count, hold_steps, num_envs):
    torch.manual_seed(0)
    actor = DifferentialActor("lstm", 39, 12, 10)
    torch.nn.init.normal_(actor.actor.head.weight)
    assert_matches_torch(
        actor,
        torch.randn(step_count, num_envs, 39),
        torch.randn(-(-step_count // hold_steps), num_envs, 128, requires_grad=True),
        torch.randn(step_count, num_envs, 10),
        torch.randn(num_envs, actor.actor.hidden_state_size),
        hold_steps,
    )


def test_autocast_changes_only_the_gradients_and_only_by_rounding():
    torch.manual_seed(0)
    lstm = Lstm(9, 16)
    arguments = torch.randn(5, 3, 9), torch.randn(3, lstm.hidden_state_size)
    expected = run_with_gradients(lstm, *arguments)
    with torch.autocast("cpu", torch.bfloat16):
        actual = run_with_gradients(lstm, *arguments)
        assert_matches_torch(lstm, *arguments, tolerance=0.02)
    assert torch.equal(actual[0], expected[0])
    assert not torch.equal(actual[2], expected[2])


def test_a_nan_stays_in_its_row_and_the_given_state_is_unchanged():
    lstm = Lstm(9, 16)
    inputs = torch.ones(2, 3, 9)
    inputs[0, 1, 4] = torch.nan
    hidden_state = torch.zeros(3, lstm.hidden_state_size)
    features, _ = lstm(inputs, hidden_state)
    assert features.isnan().any(dim=(0, 2)).tolist() == [False, True, False]
    assert not hidden_state.any()
