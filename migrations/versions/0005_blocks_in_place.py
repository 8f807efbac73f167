"""Lets a block's figures stay in the dump."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("blocks", sa.Column("in_place", sa.Boolean, nullable=False, server_default="0"))
