"""The code blocks of docs/deployment.md, so that tests run the very lines that readers copy."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]


def code_blocks(heading, language):
    page = (CHECKOUT / "docs/deployment.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
