"""The FILE:RUN notation."""

import os
import re
from pathlib import Path


def parse_target(text: str | Path) -> tuple[Path, int | None]:
    """A file whose own name ends in a colon and digits is taken as that file."""
    found = re.fullmatch(r"(.+):([0-9]{1,18})", str(text), re.DOTALL)
    if found is None or os.path.exists(text):
        return Path(text), None
    return Path(found[1]), int(found[2])
