"""The `compare` command: compares two runs, ranks or iterations, and prints where they diverge."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Group

from dumpscope.cli import comparison_report
from dumpscope.cli.conclusion import conclude
from dumpscope.cli.dump_access import finished, opened
from dumpscope.cli.options import Common
from dumpscope.cli.output_file import STANDARD_OUTPUT, writing
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import as_json, draw, say
from dumpscope.client.jobs import JobFailed
from dumpscope.errors import Invalid
from dumpscope.model.comparison import Comparison
from dumpscope.model.mapping_file import read_mapping


def compare(
    common: Common,
    dumps: Sequence[str],
    sides: Mapping[str, Any],
    criteria: Mapping[str, Any],
    mapping_file: Path | None,
    csv: Path | None,
) -> Status:
    fixed = any(number is not None for number in sides.values())
    if len(dumps) == 1 and not fixed:
        raise Invalid("Name a reference too, or two parts of this dump: --left-rank 1 --right-rank 0, for example.")
    if common.as_json and csv == STANDARD_OUTPUT:
        raise Invalid("--json and --csv - would share the output. Give --csv a file.")
    mapping = read_mapping(mapping_file) if mapping_file else None
    with opened(common, *dumps, narrow=not fixed) as access:
        job = access.dump.compare(access.dumps[-1], mapping=mapping, **sides, **criteria, **access.job_options)
        try:
            finished(job)
        except JobFailed as failure:
            if failure.job.result and not common.as_json and csv != STANDARD_OUTPUT:  # nothing found a partner
                draw(Group(*comparison_report.unpaired(Comparison.model_validate(failure.job.result))))
            raise
        if common.as_json:
            say(as_json(job.result))
        elif csv != STANDARD_OUTPUT:
            draw(comparison_report.render(job.comparison, job.coverage))
        if csv:
            with writing(csv, access.dumps) as file:
                job.export_pairs(file)
        return conclude(job)
