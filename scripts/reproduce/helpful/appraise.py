"""Writes the figures.json of a finished run of the helpful recipe.

The pipeline holds out only 80 pairs, too few to measure an accuracy, so that comes from other ones.
"""

import sys
from pathlib import Path

from figures import percentage, pipeline_figures, read_rows, write_figures


def preference(chosen: float, rejected: float) -> float:
    """A tie counts as half."""
    return (chosen > rejected) + (chosen == rejected) / 2


def main(run: Path) -> None:
    figures = pipeline_figures(run)
    pairs = read_rows(run / "data" / "test_pairs.jsonl")
    scores = read_rows(run / "test_scores.jsonl")
    by_model = [preference(row["chosen_score"], row["rejected_score"]) for row in scores]
    by_length = [preference(len(row["chosen"]), len(row["rejected"])) for row in pairs]
    figures["test_accuracy"] = percentage(by_model)
    figures["longer_accuracy"] = percentage(by_length)
    figures["variety_kept"] = {"after": figures["variety"]["after"] / figures["variety"]["before"]}
    write_figures(run, figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
