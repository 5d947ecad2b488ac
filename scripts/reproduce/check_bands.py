"""Prints an example's figures beside their bands, and fails if one is outside, absent or NaN.

The figures file maps a name to {"before": x, "after": y}; "before" is optional and only shown.
The bands file has one table a name, with a `label` and the limits of "after": `min`, `max` or both.
"""

import argparse
import json
import math
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Band:
    label: str
    min: float = -math.inf
    max: float = math.inf

    def holds(self, value: float) -> bool:
        return math.isfinite(value) and self.min <= value <= self.max

    def __str__(self) -> str:
        limits = {"at least": self.min, "at most": self.max}
        return ", ".join(f"{word} {x:g}" for word, x in limits.items() if math.isfinite(x))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("bands", type=Path)
    args = parser.parse_args()
    figures = json.loads(args.figures.read_text())
    bands = {name: Band(**band) for name, band in tomllib.loads(args.bands.read_text()).items()}

    width = max(len(band.label) for band in bands.values())
    print(f"\n{'Measure':{width}}  {'Before':>7}  {'After':>7}  Band")
    passed = 0
    for name, band in bands.items():
        figure = figures.get(name, {})
        before = f"{figure['before']:#.4g}" if "before" in figure else ""
        after = figure.get("after", math.nan)
        passed += band.holds(after)
        verdict = "ok" if band.holds(after) else "OUTSIDE"
        print(f"{band.label:{width}}  {before:>7}  {after:#7.4g}  {band!s:14}  {verdict}")
    print(f"\n{passed} of {len(bands)} figures are inside their bands")
    return 0 if passed == len(bands) else 1


if __name__ == "__main__":
    sys.exit(main())
