"""Random streams that depend on the seed, the repeat and their purpose alone."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

# The golden-ratio jump of numpy's `jumped`, which keeps any two positions far apart in the period.
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835


class Draw(NamedTuple):
    """Names one sample."""

    seed: int
    repeat: int


class Stream(IntEnum):
    NOISE = 0
    INIT = 1
    SHUFFLE = 2
    POINTS = 3
    """The first variable's; variable k has POINTS + k."""


def generators(draws: Sequence[Draw], stream: int, block: int = 0) -> Iterator["np.random.Generator"]:
    """Each draw's generator in turn. It is one object moved about, so use it before asking for the next."""
    bits = np.random.PCG64DXSM(0)
    shared = np.random.Generator(bits)
    for seed, repeat in draws:
        bits.state = _origin(seed, stream)
        bits.advance(((repeat << 32) + block) * _JUMP % 2**128)
        yield shared


def generator(draw: Draw, stream: int, block: int = 0) -> "np.random.Generator":
    return next(generators([draw], stream, block))


@lru_cache(maxsize=4096)
def _origin(seed: int, stream: int) -> Any:
    return np.random.PCG64DXSM(np.random.SeedSequence(seed, spawn_key=(int(stream),))).state
