"""The versions of torch whose private hooks the capture was written for."""

import re

OLDEST_TORCH, NEWEST_TORCH = (2, 11), (2, 14)
TORCH_REQUIREMENT = f"torch>={OLDEST_TORCH[0]}.{OLDEST_TORCH[1]},<{NEWEST_TORCH[0]}.{NEWEST_TORCH[1] + 1}"


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def torch_warning(version: str) -> str | None:
    if OLDEST_TORCH <= release(version) <= NEWEST_TORCH:
        return None
    return f"torch {version} is outside the supported range ({TORCH_REQUIREMENT}), so parts of the run may be missing."
