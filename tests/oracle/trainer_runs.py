"""Runs the trainers of TRL and transformers so that only a check's own lines are printed."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers


def quiet_on_one_thread() -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    warnings.simplefilter("ignore")


def parse_quartet(description: str | None) -> Path:
    """For a check whose only argument is the program."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to check")
    return Path(parser.parse_args().quartet).absolute()


def train_quietly(trainer: Any) -> None:
    trainer.callback_handler.callbacks[1:] = []  # those that print
    trainer.train()


def history_of(trainer: Any) -> list[list[float]]:
    """Each step's loss and gradient norm."""
    steps = [line for line in trainer.state.log_history if "loss" in line]
    return [[step["loss"], step["grad_norm"]] for step in steps]
