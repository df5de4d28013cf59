"""The session file: the only SQLAlchemy code."""
