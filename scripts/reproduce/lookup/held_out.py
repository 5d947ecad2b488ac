"""Writes the figures.json of a finished run of the lookup recipe."""

import sys
from pathlib import Path

from figures import Figure, first_and_last_eval, gain, percentage, read_rows, write_figures


def main(run: Path) -> None:
    def held_out(key: str) -> Figure:
        return {when: 100 * x for when, x in first_and_last_eval(run / "step3", key).items()}

    passed = held_out("reward")
    guesses = zip(
        read_rows(run / "unaided_samples.jsonl"),
        read_rows(run / "data" / "unaided.jsonl"),
        strict=True,
    )
    figures = {
        "passed": passed | {"error": held_out("reward_stderr")["after"]},
        "gain": gain(passed),
        "turns": first_and_last_eval(run / "step3", "turns"),
        "unaided": percentage([guess["answer"] == f" {row['answer']}" for guess, row in guesses]),
    }
    write_figures(run, figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
