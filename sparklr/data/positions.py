"""Kernels over the rows' places in time."""

from collections.abc import Iterable

import numpy as np

from sparklr.data.block import Block, training_blocks


def _positions(blocks: Iterable[Block]) -> Iterable[np.ndarray]:
    return (block.position for block in training_blocks(blocks) if block.position is not None)


def latest_position(blocks: Iterable[Block]) -> list[float]:
    return sorted(float(position.max()) for position in _positions(blocks))[-1:]


def sample_positions(blocks: Iterable[Block], step: int) -> list[np.ndarray]:
    return [position[::step].copy() for position in _positions(blocks)]
