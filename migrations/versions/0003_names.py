"""Plain names for tables and columns."""

from alembic import op

revision = "0003"
down_revision = "0002"

_STATEMENTS = (
    "DROP INDEX wirings_by_digest",
    "DROP INDEX placements_by_wiring",
    "ALTER TABLE wirings RENAME TO structures",
    "ALTER TABLE wiring_files RENAME TO structure_files",
    "ALTER TABLE structure_files RENAME COLUMN wiring TO structure",
    "ALTER TABLE placements RENAME COLUMN wiring TO structure",
    "ALTER TABLE folders RENAME COLUMN wiring TO structure",
    "ALTER TABLE folders RENAME COLUMN context TO basis",
    "ALTER TABLE steps RENAME COLUMN news TO unchecked",
    "CREATE UNIQUE INDEX structures_by_digest ON structures (dump, net, digest)",
    "CREATE INDEX placements_by_structure ON placements (dump, structure)",
    "UPDATE problems SET stage = 'structure' WHERE stage = 'wiring'",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
