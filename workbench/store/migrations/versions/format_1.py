"""The first format. A revision is named after the format version that it produces."""

from typing import Any

from alembic import op
from sqlalchemy import Column, Float, ForeignKey, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def _checked_data() -> tuple[Column[Any], ...]:
    return Column("checksum", Integer, nullable=False), Column("data", LargeBinary, nullable=False)


def _run_id(**options: Any) -> Column[int]:
    return Column("run_id", Integer, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, **options)


def upgrade() -> None:
    op.create_table(
        "runs",
        Column("id", Integer, primary_key=True),
        Column("name", Text, nullable=False),
        Column("origin", Text, nullable=False),
        Column("created", Text, nullable=False),
        *_checked_data(),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "kernels",
        _run_id(primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("name", Text, nullable=False),
        Column("category", Text, nullable=False),
        Column("calls", Integer, nullable=False),
        Column("total_ns", Integer, nullable=False),
        *_checked_data(),
    )
    op.create_table(
        "blobs",
        _run_id(primary_key=True),
        Column("name", Text, primary_key=True),
        Column("chunk", Integer, primary_key=True),
        *_checked_data(),
    )
    op.create_table(
        "tensors", Column("key", Text, primary_key=True), Column("chunk", Integer, primary_key=True), *_checked_data()
    )
    op.create_table("tensor_uses", _run_id(primary_key=True), Column("key", Text, primary_key=True))
    op.create_table(
        "trials",
        Column("id", Integer, primary_key=True),
        _run_id(index=True),
        Column("kernel", Integer, nullable=False),
        Column("status", Text, nullable=False),
        Column("time_ns", Float),
        *_checked_data(),
    )
    op.create_table(
        "outcomes",
        _run_id(primary_key=True),
        Column("kernel", Integer, primary_key=True),
        Column("verdict", Text, nullable=False),
        *_checked_data(),
    )
    op.create_table(
        "results",
        Column("id", Integer, primary_key=True),
        _run_id(index=True),
        Column("kind", Text, nullable=False),
        *_checked_data(),
    )
