"""``fairreg list`` and ``fairreg cache``."""

from typing import Annotated

from typer import Option

from fairreg import registry
from fairreg.cli.output import print_table
from fairreg.encoders.cache import cache_files, cache_folder


def list_entries() -> None:
    """Show the methods, post-processors, encoders and metrics, and the package of each."""
    sections = {
        "Methods": registry.list_debiasers(),
        "Post-processors": registry.list_postprocessors(),
        "Encoders": registry.list_encoders(),
        "Metrics": registry.list_metrics(),
    }
    for title, specs in sections.items():
        print_table(
            ["name", "summary", "package"], [(s.name, s.summary, s.package) for s in specs], title
        )


def cache(clear: Annotated[bool, Option("--clear", help="Delete them.")] = False) -> None:
    """Show the cached image features, which derive from patient data, or delete them."""
    files = cache_files()
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    if clear:
        for file in files:
            file.unlink()
    verb = "Deleted" if clear else "Cached features:"
    print(f"{verb} {len(files)} files, {megabytes:.1f} MB, in {cache_folder()}")
