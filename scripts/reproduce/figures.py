"""What the examples share in measuring a run. scripts/reproduce.sh puts it on Python's path."""

import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Figure = dict[str, float]  # "after", and perhaps "before" and the standard "error" of "after"


def read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def first_and_last_eval(stage: Path, key: str) -> Figure:
    """A metric before and after training. JSON has no NaN, so null stands for it."""
    events = [row for row in read_rows(stage / "metrics.jsonl") if row["event"] == "eval"]
    before, *_, after = (math.nan if row[key] is None else row[key] for row in events)
    return {"before": before, "after": after}


def gain(figure: Figure) -> Figure:
    return {"after": figure["after"] - figure["before"]}


def percentage(outcomes: Sequence[float]) -> Figure:
    error = statistics.stdev(outcomes) / math.sqrt(len(outcomes))
    return {"after": 100 * statistics.fmean(outcomes), "error": 100 * error}


def pipeline_figures(run: Path) -> dict[str, Figure]:
    """What `quartet pipeline` has measured on its held-out rows."""
    ppo = run / "step3"
    return {
        "perplexity": first_and_last_eval(run / "step1", "perplexity"),
        "accuracy": first_and_last_eval(run / "step2", "accuracy"),
        "gain": gain(first_and_last_eval(ppo, "reward")),
    } | {
        key: first_and_last_eval(ppo, key)
        for key in ("reward", "kl", "variety", "entropy", "answer_length")
    }


def write_figures(run: Path, figures: dict[str, Figure]) -> None:
    (run / "figures.json").write_text(json.dumps(figures, indent=2) + "\n")
