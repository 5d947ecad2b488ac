"""Writes the figures.json of a finished run of the verifiable recipe."""

import re
import sys
from collections import Counter
from pathlib import Path

from checker import passes
from figures import Figure, first_and_last_eval, gain, percentage, read_rows, write_figures


def main(run: Path) -> None:
    questions = read_rows(run / "data" / "prompts_test.jsonl")

    def pass_rate(answers: list[str]) -> Figure:
        pairs = zip(answers, questions, strict=True)
        return percentage([passes(answer, question["target"]) for answer, question in pairs])

    def answers_of(name: str) -> list[str]:
        return [row["answer"] for row in read_rows(run / f"{name}_samples.jsonl")]

    passed = pass_rate(answers_of("grpo")) | {"before": pass_rate(answers_of("base"))["after"]}
    # An answer passes for one target at most, so the best constant one is the commonest target.
    commonest, _ = Counter(question["target"] for question in questions).most_common(1)[0]
    numbers = [re.findall(r"\d+", question["prompt"]) for question in questions]
    copied = [pass_rate(list(place)) for place in zip(*numbers, strict=True)]
    figures = {
        "passed": passed,
        "gain": gain(passed),
        "constant": pass_rate([str(commonest)] * len(questions)),
        "copied": max(copied, key=lambda figure: figure["after"]),
        "kl": first_and_last_eval(run / "step3", "kl"),
    }
    write_figures(run, figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
