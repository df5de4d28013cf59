"""Points torch and Triton at the workbench's own cache, so that the user's are neither read nor written."""

from __future__ import annotations

from pathlib import Path

# Kineto's own log lines would be mistaken for the script's.
QUIET_PROFILER = {"KINETO_LOG_LEVEL": "6"}


def cache_environment(cache: Path) -> dict[str, str]:
    return {
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "TRITON_CACHE_DIR": str(cache / "triton"),
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0",
    }
