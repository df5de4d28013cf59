"""The workbench's own folders on this machine."""

from pathlib import Path

import platformdirs

_NAME = "kernel-workbench"


def cache_folder() -> Path:
    return platformdirs.user_cache_path(_NAME, ensure_exists=True)


def data_folder() -> Path:
    return platformdirs.user_data_path(_NAME, ensure_exists=True)
