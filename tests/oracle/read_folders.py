"""Prints how the transformers on the path, of version 4 or 5, reads each folder: a line of JSON."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

TEXTS = ["Hello there, 12345 cafe\u0301s!\n\n  Yes.", " x</s>y <|im_end|>\nz <|endoftext|>"]


def read(folder: Path) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    inputs = [dict(tokenizer(text)) for text in TEXTS]
    with torch.no_grad():
        logits = model(torch.arange(40)[None]).logits[0, -1, :64]
    return {
        "inputs": inputs,
        "texts": [tokenizer.decode(each["input_ids"], skip_special_tokens=True) for each in inputs],
        "logits": logits.tolist(),
    }


def main() -> None:
    transformers.logging.set_verbosity_error()
    for folder in sys.argv[1:]:
        try:
            reading = read(Path(folder))
        except Exception as error:
            reading = {"error": repr(error)}
        print(json.dumps(reading | {"version": transformers.__version__}))


if __name__ == "__main__":
    main()
