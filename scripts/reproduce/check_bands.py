"""Prints an example's figures beside their bands, and fails if one is outside, absent or NaN.

The figures file maps a name to {"before": x, "after": y, "error": e}; only "after" is judged.
The bands file has one table a name, with a `label` and the limits of "after": `min`, `max` or both.
Without either, the figure is only reported.
A band with `needs_local_data = true` is skipped when the data came from the Hub.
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
    needs_local_data: bool = False

    def holds(self, value: float) -> bool:
        return math.isfinite(value) and self.min <= value <= self.max

    def __str__(self) -> str:
        limits = {"at least": self.min, "at most": self.max}
        return ", ".join(f"{word} {x:g}" for word, x in limits.items() if math.isfinite(x))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("bands", type=Path)
    parser.add_argument("--local_data", action="store_true", help="the run had a --data_dir")
    args = parser.parse_args()
    figures = json.loads(args.figures.read_text())
    bands = {name: Band(**band) for name, band in tomllib.loads(args.bands.read_text()).items()}

    width = max(len(band.label) for band in bands.values())
    print(f"\n{'Measure':{width}}  {'Before':>7}  {'After':>7} {'':6}  Band")
    verdicts = []
    for name, band in bands.items():
        figure = figures.get(name, {})
        before = f"{figure['before']:#.4g}" if "before" in figure else ""
        after = figure.get("after", math.nan)
        error = f"± {figure['error']:.2g}" if "error" in figure else ""
        verdict = "OUTSIDE" if not band.holds(after) else "ok" if str(band) else "reported"
        if band.needs_local_data and not args.local_data and math.isfinite(after):
            verdict = "skipped"
        verdicts.append(verdict)
        print(f"{band.label:{width}}  {before:>7}  {after:#7.4g} {error:6}  {band!s:14}  {verdict}")
    passed, skipped = verdicts.count("ok"), verdicts.count("skipped")
    print(f"\n{passed} of {passed + verdicts.count('OUTSIDE')} figures are inside their bands")
    if skipped:
        print(f"{skipped} skipped: such a band holds only for the data that --data_dir takes")
    return 1 if "OUTSIDE" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
