"""Trials that sessions share, so that one kernel on one device is never tried twice with one config."""

import contextlib
from pathlib import Path

import msgspec
from sqlalchemy import Column, LargeBinary, MetaData, String, Table, create_engine, select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.engine import URL
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import NullPool

from workbench.model.tuning import Trial

_metadata = MetaData()
_trials = Table(
    "trials",
    _metadata,
    Column("subject", String, primary_key=True),
    Column("config", LargeBinary, primary_key=True),
    Column("trial", LargeBinary, nullable=False),
)


class TrialCache:
    """Only a cache: if the file is damaged, full or locked, trials are simply run again."""

    def __init__(self, path: Path) -> None:
        self._engine = create_engine(URL.create("sqlite", database=str(path)), poolclass=NullPool)
        with contextlib.suppress(SQLAlchemyError):
            _metadata.create_all(self._engine)

    def find(self, subject: str) -> list[Trial]:
        with contextlib.suppress(SQLAlchemyError, msgspec.DecodeError), self._engine.connect() as connection:
            rows = connection.scalars(select(_trials.c.trial).where(_trials.c.subject == subject))
            return [msgspec.json.decode(row, type=Trial) for row in rows]
        return []

    def add(self, subject: str, trial: Trial) -> None:
        config = msgspec.json.encode(trial.config, order="sorted")
        statement = insert(_trials).values(subject=subject, config=config, trial=msgspec.json.encode(trial))
        with contextlib.suppress(SQLAlchemyError), self._engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = OFF")
            connection.execute(statement.prefix_with("OR REPLACE"))
