"""The counter-based generator against published outputs and exact distributions."""

import numpy as np
import pytest
from scipy import stats

from omniloco_ray.sim.kernels import kernel
from omniloco_ray.sim.kernels.compiler import KernelCompiler
from omniloco_ray.sim.kernels.random_numbers import (
    Stream,
    derive_key,
    get_stream_key,
    sample_fraction,
    sample_in_range,
    sample_integer,
    sample_normal,
    sample_signed,
)
from tests.support.environments import make_flat_env

STREAMS = tuple(Stream)
SAMPLE_COUNT = 200_000


def write_keys(seed, keys):
    for index in range(len(keys)):
        keys[index] = derive_key(seed, index)


def write_samples(key, value_range, samples):
    for index in range(samples.shape[1]):
        samples[0, index] = sample_fraction(key, index)
        samples[1, index] = sample_signed(key, index)
        samples[2, index] = sample_in_range(key, index, value_range)
        samples[3, index] = sample_normal(key, index)
        samples[4, index] = sample_integer(key, index, 7)


@kernel
def write_stream_samples(env, terrain, settings, index, samples):
    for stream in STREAMS:
        key = get_stream_key(env, stream)
        for draw in range(samples.shape[2]):
            samples[index, stream.value, draw] = sample_fraction(key, draw)


@pytest.fixture(scope="module")
def samples():
    samples = np.empty((5, SAMPLE_COUNT))
    KernelCompiler({}).compile_entry_point(write_samples)(1, np.array([-2.0, 5.0]), samples)
    return samples


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (0, [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]),
        (1234567, [6457827717110365317, 3203168211198807973, 9817491932198370423]),
    ],
)
def test_keys_are_the_published_outputs_of_splitmix64(seed, expected):
    keys = np.empty(3, np.uint64)
    KernelCompiler({}).compile_entry_point(write_keys)(seed, keys)
    assert keys.tolist() == expected


@pytest.mark.parametrize(
    ("row", "distribution"),
    list(enumerate([stats.uniform(), stats.uniform(-1, 2), stats.uniform(-2, 7), stats.norm()])),
    ids=["fraction", "signed", "range", "normal"],
)
def test_real_samples_have_their_distribution_and_no_serial_correlation(samples, row, distribution):
    values, (low, high) = samples[row], distribution.support()
    assert low <= values.min() and values.max() < high
    assert stats.kstest(values, distribution.cdf).pvalue > 0.001
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / np.sqrt(SAMPLE_COUNT)


def test_normal_samples_have_gaussian_tails(samples):
    assert (np.abs(samples[3]) > 3).mean() == pytest.approx(2 * stats.norm.sf(3), rel=0.15)


def test_integer_samples_are_uniform(samples):
    values, counts = np.unique(samples[4], return_counts=True)
    assert values.tolist() == list(range(7))
    assert stats.chisquare(counts).pvalue > 0.001


def test_streams_environments_steps_and_episodes_are_uncorrelated():
    env, sequences, draw_count = make_flat_env(4), [], 4000
    for _ in range(2):
        env.reset()
        for _ in range(3):
            samples = np.empty((4, len(Stream), draw_count))
            env.batch.launch(write_stream_samples, samples)
            sequences += list(samples.reshape(-1, draw_count))
            env.step(np.zeros((4, 10)))
    correlations = np.corrcoef(sequences)[np.triu_indices(len(sequences), 1)]
    assert np.abs(correlations).max() < 5 / np.sqrt(draw_count)
    # Shifted copies of a sequence would pass the check above. Fractions have 24 bits.
    count = np.size(sequences)
    expected_distinct_count = 2**24 * -np.expm1(-count / 2**24)
    assert len(np.unique(sequences)) == pytest.approx(expected_distinct_count, abs=600)
