"""Prints the tables of the statistics page: `python -m benchmarks.coverage`."""

from argparse import ArgumentParser
from pathlib import Path

from benchmarks.coverage import DATA_SETS, main

parser = ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="decides the data sets")
parser.add_argument("--data-sets", type=int, default=DATA_SETS, help="how many each cell has")
parser.add_argument("--tables", type=Path, help="a folder of large CSV files, each with its target last")
parser.add_argument("--cache", type=Path, help="a folder that keeps the predictions, and gets cells.csv")
parser.add_argument("--only", default="", help="part of a setting's name, such as '50 rows', or 'searches'")
main(**vars(parser.parse_args()))
