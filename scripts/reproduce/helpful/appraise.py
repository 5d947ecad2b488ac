"""Writes the figures.json of a finished run of the helpful recipe.

The pipeline holds out only 80 pairs, too few to measure an accuracy, so that comes from other ones.
"""

import sys
from itertools import pairwise
from pathlib import Path

from figures import Figure, percentage, pipeline_figures, read_rows, write_figures


def preference(chosen: float, rejected: float) -> float:
    """A tie counts as half."""
    return (chosen > rejected) + (chosen == rejected) / 2


def variety(run: Path) -> Figure:
    """Distinct word pairs over all. More words repeat more, so a prompt's answers are cut alike."""
    before, after = (
        [row["answer"].split() for row in read_rows(run / f"{step}_samples.jsonl")]
        for step in ("step1", "step3")
    )

    def share(answers: list[list[str]], others: list[list[str]]) -> float:
        cut = (own[: len(other)] for own, other in zip(answers, others, strict=True))
        pairs = [pair for words in cut for pair in pairwise(words)]
        return len(set(pairs)) / len(pairs)

    return {"before": share(before, after), "after": share(after, before)}


def main(run: Path) -> None:
    figures = pipeline_figures(run)
    pairs = read_rows(run / "data" / "test_pairs.jsonl")
    scores = read_rows(run / "test_scores.jsonl")
    by_model = [preference(row["chosen_score"], row["rejected_score"]) for row in scores]
    by_length = [preference(len(row["chosen"]), len(row["rejected"])) for row in pairs]
    figures["test_accuracy"] = percentage(by_model)
    figures["longer_accuracy"] = percentage(by_length)
    figures["variety"] = variety(run)
    figures["variety_kept"] = {"after": figures["variety"]["after"] / figures["variety"]["before"]}
    write_figures(run, figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
