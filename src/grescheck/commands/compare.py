"""`grescheck compare`: what changed between two runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from grescheck.results import pages, record
from grescheck.results.compare import compare


def main(options: argparse.Namespace) -> int:
    compared = compare(record.load(Path(options.old)), record.load(Path(options.new)))
    print(pages.comparison(compared, options.format), end="")
    return compared.exit_code
