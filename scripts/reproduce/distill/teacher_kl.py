"""Writes the figures.json of a finished run of the distill recipe, from its own evaluations."""

import sys
from pathlib import Path

from figures import first_and_last_eval, write_figures

if __name__ == "__main__":
    run = Path(sys.argv[1])
    keys = ("token_kl", "entropy", "answer_length")
    figures = {key: first_and_last_eval(run / "step3", key) for key in keys}
    left = 100 * figures["token_kl"]["after"] / figures["token_kl"]["before"]
    write_figures(run, figures | {"left": {"after": left}})
