"""DeepSpeed's turn in bench/adam.sh."""

import time
from collections.abc import Callable

import adam_work as work
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder import CPUAdamBuilder

# Takes the optimizer, the masters with their gradient, the bf16 copy, and the gradient's scale.
Update = Callable[[DeepSpeedCPUAdam, torch.Tensor, torch.Tensor, float], None]


def three_passes(
    optimizer: DeepSpeedCPUAdam, masters: torch.Tensor, copies: torch.Tensor, scale: float
) -> None:
    masters.grad.mul_(scale)
    optimizer.step()
    copies.copy_(masters)


def fused(
    optimizer: DeepSpeedCPUAdam, masters: torch.Tensor, copies: torch.Tensor, scale: float
) -> None:
    def destination(_: torch.Tensor, start: int, count: int) -> torch.Tensor:
        return copies[start : start + count]

    if optimizer.copy_supported():
        optimizer.step(grad_scale=scale, bf16_copy=(len(masters), destination, lambda *_: None))
    else:
        optimizer.step(grad_scale=scale)
        copies.copy_(masters)


WAYS: dict[str, Update] = {"DeepSpeed, three passes": three_passes, "DeepSpeed, fused": fused}


def take_turn(apply: Update, parameters: int, threads: int) -> work.Turn:
    torch.set_num_threads(threads)  # the op shares PyTorch's OpenMP threads
    masters = torch.empty(parameters)
    masters.grad = torch.empty(parameters)
    copies = torch.zeros(parameters, dtype=torch.bfloat16)
    work.fill_weights(masters)
    optimizer = DeepSpeedCPUAdam(
        [masters], lr=work.RATE, betas=work.BETAS, eps=work.EPSILON, weight_decay=work.WEIGHT_DECAY
    )
    seconds = []
    for update in range(1, work.UPDATES + 1):
        work.fill_gradients(masters.grad, update)
        start = time.perf_counter()
        apply(optimizer, masters, copies, work.gradient_scale(update))
        seconds.append(time.perf_counter() - start)
    width = CPUAdamBuilder().simd_width().removeprefix("-D").strip("_").lower()
    kernels = f"cpu ({width} kernels, threads: {torch.get_num_threads()})"
    return work.Turn(kernels, seconds, work.sample(masters), work.sample(copies))
