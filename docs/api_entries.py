"""An MkDocs hook for links to source, which on the site have no file to lead to.

A list entry that links to source becomes its full reference, and any other such link leads there.
"""

import re
from typing import Any

ENTRY = re.compile(r"^- \[`(?:\S+\.)?(\w+)`\]\(\.\./(?:plugins/)?(\S+)\.py\): (.+)$", re.MULTILINE)
LINK = re.compile(r"\[`([\w.]+)`\]\(\.\./(?:plugins/)?(\S+?)\.py\)")


def dotted_path(entry: re.Match[str]) -> str:
    return f"{entry[2].replace('/', '.')}.{entry[1]}"


def on_page_markdown(markdown: str, **context: Any) -> str:
    markdown = ENTRY.sub(lambda entry: f"\n::: {dotted_path(entry)}\n", markdown)
    return LINK.sub(lambda link: f"[`{link[1]}`][{dotted_path(link)}]", markdown)
