"""A row of the tables in families_*.py, which check_families.py runs."""

from dataclasses import dataclass, field
from typing import Any

# What every text model gets, unless its keys say otherwise. No size is a multiple of a vector.
SIZES: dict[str, Any] = {
    "vocab_size": 259,  # the byte tokenizer of scripts/examples/tiny-model, and two unused rows
    "bos_token_id": 256,
    "eos_token_id": 256,
    "pad_token_id": ord("e"),  # in the texts, since its row takes no gradient from them
    "hidden_size": 30,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "max_position_embeddings": 256,
}


@dataclass(frozen=True)
class Case:
    name: str
    model_type: str
    keys: dict[str, Any]  # for the config class, over SIZES
    # For a model with towers: the keys of the whole. `keys` then go into its "text_config".
    outer_keys: dict[str, Any] | None = None
    # Written over the config.json that transformers saves; None removes a key.
    edits: dict[str, Any] = field(default_factory=dict)
    save_options: dict[str, Any] = field(default_factory=dict)  # for save_pretrained()
    load_options: dict[str, Any] = field(default_factory=dict)  # for from_pretrained()
    checks: list[str] | None = None  # if not all of them apply
    quick: bool = False  # .ci/run has time for its outputs and gradients
