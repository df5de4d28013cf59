"""Files that appear whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.model.errors import InputError, SetupError, WorkbenchError


def disk_full(path: Path) -> WorkbenchError:
    return SetupError(
        f"There is no room on the disk to write {path}. It was left as it was; free some space and retry."
    )


def write_failure(path: Path, error: OSError) -> WorkbenchError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return disk_full(path)
    return InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.")


def check_destination(path: Path) -> None:
    """Lets a long job fail before it starts."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"{path} is {'a folder' if target.is_dir() else 'not an ordinary file'}. Give a file's name.")
    if not os.path.isdir(target.parent):
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    if not is_writable(target):
        raise InputError(f"Cannot write {path}: it or its folder is read-only. Choose another place.")


def is_writable(path: Path) -> bool:
    """The folder counts too: journals and drafts are made beside the file."""
    return os.access(path.parent, os.W_OK) and (not os.path.exists(path) or os.access(path, os.W_OK))


def same_file(first: Path | str, second: Path | str) -> bool:
    try:
        return os.path.samefile(first, second)
    except (OSError, ValueError):
        return False


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """An empty file on the same file system as `path`, removed at the end if it is still there."""
    draft = Path(os.path.realpath(path)).with_name(f".workbench-{secrets.token_hex(6)}.tmp")
    try:
        draft.touch(exist_ok=False)
        yield draft
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to fill, which takes the place of `path` only if the block succeeds."""
    check_destination(path)
    with draft_beside(path) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode & 0o777)
        draft.replace(os.path.realpath(path))
