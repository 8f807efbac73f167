"""`diagnose` and `compare`: jobs whose answer is one verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dumpscope.cli import check_report, comparison_report, diagnosis_report
from dumpscope.cli.access import Access, finished, opened, settings_of
from dumpscope.cli.mapping_file import read_mapping
from dumpscope.cli.narrowing import EXPECTATION
from dumpscope.cli.options import Common
from dumpscope.cli.saving import writing
from dumpscope.cli.status import Status, verdict
from dumpscope.cli.terminal import as_json, draw, say, warn
from dumpscope.errors import Invalid
from dumpscope.model.jobs import Coverage


def diagnose(common: Common, dump: str, set_aside: Sequence[str]) -> Status:
    with opened(common, dump, reach=EXPECTATION) as access:
        patterns = [*set_aside, *(() if access.local else settings_of(common).set_aside)]
        job = finished(access.dump.diagnose(set_aside=patterns, **access.job_options))
        if common.as_json:
            say(as_json(job.result))
        else:
            draw(diagnosis_report.render(job.diagnosis, job.coverage))
        return _status(access, job.diagnosis.origin is not None, job.coverage)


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
    mapping = read_mapping(mapping_file) if mapping_file else None
    with opened(common, *dumps, narrow=not fixed) as access:
        job = access.dump.compare(access.dumps[-1], mapping=mapping, **sides, **criteria, **access.job_options)
        finished(job)
        if common.as_json:
            say(as_json(job.result))
        elif csv != Path("-"):
            draw(comparison_report.render(job.comparison, job.coverage))
        if csv:
            with writing(csv, access) as file:
                job.export_pairs(file)
        found = job.comparison.first_divergence or job.comparison.statuses.get("shape_mismatch")
        return _status(access, bool(found), job.coverage)


def _status(access: Access, found: bool, coverage: Coverage) -> Status:
    status = verdict(found, coverage.checked > coverage.undecided, coverage.unreadable)
    if status == Status.ERROR:
        warn(f"Not a clean result: {check_report.shortfall(access, coverage)}")
    return status
