"""The work of one turn. bench_adam.c repeats it, and the check of the weights keeps them equal."""

from dataclasses import dataclass

import torch

RATE = 1e-3
BETAS = (0.9, 0.95)
EPSILON = 1e-8
WEIGHT_DECAY = 0.1
UPDATES = 6
SAMPLES = 1024
WEIGHT_PERIOD = 1021
GRADIENT_PERIOD = 509


@dataclass(frozen=True)
class Turn:
    kernels: str
    seconds: list[float]  # of each update
    masters: torch.Tensor  # at the sampled places, after the last update
    copies: torch.Tensor  # the bf16 weights there, widened


def fill_sawtooth(values: torch.Tensor, period: int, phase: int) -> None:
    tooth = (torch.arange(period) + phase) % period / 512 - 0.5
    rest = len(values) % period
    whole = len(values) - rest
    values[:whole].view(-1, period).copy_(tooth)
    values[whole:] = tooth[:rest]


def fill_weights(masters: torch.Tensor) -> None:
    fill_sawtooth(masters, WEIGHT_PERIOD, 0)


def fill_gradients(gradients: torch.Tensor, update: int) -> None:
    """The first update is number 1."""
    fill_sawtooth(gradients, GRADIENT_PERIOD, 100 * update)


def gradient_scale(update: int) -> float:
    """Adam cancels a constant scale, so only one that varies shows in the weights."""
    return 1 / (update + 1)


def sample(values: torch.Tensor) -> torch.Tensor:
    """Evenly spread, from the first element to the last."""
    return values[torch.arange(SAMPLES) * (len(values) - 1) // (SAMPLES - 1)].float()
