"""Adds the tables of opt-outs, alerts and trends."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "opt_outs", sa.Column("path", sa.Text, primary_key=True), sa.Column("kind", sa.Text, primary_key=True)
    )
    op.create_table(
        "alerts",
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("dump", "last_iteration", "attempts")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("fault", "message")),
        sa.Column("due", sa.Float),
        sqlite_autoincrement=True,
    )
    op.create_index("alerts_by_fault", "alerts", ["dump", "fault"], unique=True)
    op.create_table(
        "trends", sa.Column("dump", sa.Integer, primary_key=True), sa.Column("document", sa.Text, nullable=False)
    )
