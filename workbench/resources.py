"""Finds the bundled files, in an installed wheel or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def resource_path(*parts: str) -> Path:
    installed = _PACKAGE / "_resources"
    return (installed if installed.is_dir() else _PACKAGE.parent / "resources").joinpath(*parts)


def package_source(name: str) -> str:
    """The text of one of the package's own modules, for code that is run somewhere else."""
    return (_PACKAGE / name).read_text("utf-8")
