"""The README and the pages of docs/, as a source of examples."""

import re
import textwrap

from harness.installation import ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]

_FENCED = re.compile(r"^[ >]*(```+|~~~+) *(\S*).*\n((?:.*\n)*?)[ >]*\1", re.M)
_OTHER_LANGUAGES = {"sh", "json", "python", "c", "ini", "text"}
_LOOKS_LIKE_SQL = re.compile(r"\s*(--|SELECT|WITH|TABLE|CREATE|ALTER|DROP|GRANT|REVOKE|IMPORT|EXPLAIN|SET|UPDATE)\s")


def find_sql(markdown: str) -> list[str]:
    """Return the blocks that are marked `sql`, and refuse any other that may be SQL."""
    blocks = []
    for _, language, text in _FENCED.findall(markdown):
        if language == "sql":
            blocks.append(textwrap.dedent(text))
        elif language not in _OTHER_LANGUAGES and (language or _LOOKS_LIKE_SQL.match(text)):
            raise ValueError(f"mark this block as sql, or as one of {sorted(_OTHER_LANGUAGES)}:\n{text}")
    return blocks


def sql_blocks(page: str) -> list[str]:
    return find_sql((ROOT / page).read_text())


def sql_block(page: str, containing: str) -> str:
    """Return the page's one statement with this text, without its semicolon."""
    (block,) = [block for block in sql_blocks(page) if containing in block]
    return block.strip().removesuffix(";")
