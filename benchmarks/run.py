"""Runs a study from a config: python benchmarks/run.py CONFIG.toml --data FOLDER --out FOLDER"""

import sys

from fairreg.cli import main

if __name__ == "__main__":
    arguments = sys.argv[1:] or ["--help"]
    main(["compare", *([] if arguments[0].startswith("-") else ["--config"]), *arguments])
