"""Writes the figures.json of a finished quickstart, from its own evaluations."""

import sys
from pathlib import Path

from figures import pipeline_figures, write_figures

if __name__ == "__main__":
    run = Path(sys.argv[1])
    write_figures(run, pipeline_figures(run))
