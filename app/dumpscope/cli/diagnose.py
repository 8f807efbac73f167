"""The `diagnose` command."""

from collections.abc import Sequence

from dumpscope.cli import diagnosis_report
from dumpscope.cli.conclusion import conclude
from dumpscope.cli.dump_access import finished, opened
from dumpscope.cli.options import Common
from dumpscope.cli.partial_indexing import EXPECTATION
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import as_json, draw, say, warn
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.documents import suggestion


def diagnose(common: Common, dump: str, set_aside: Sequence[str], silence: Sequence[str]) -> tuple[Status, Diagnosis]:
    with opened(common, dump, reach=EXPECTATION, lazy=True) as access:
        patterns = [*set_aside, *(() if access.local else access.settings.set_aside)]
        silenced = [*silence, *(() if access.local else access.settings.silence)]
        job = finished(access.dump.diagnose(set_aside=patterns, silence=silenced or None, **access.job_options))
        if common.as_json:
            say(as_json(job.result))
        else:
            draw(diagnosis_report.render(job.diagnosis, job.coverage))
        if silence and not job.diagnosis.silenced:
            kinds = [each.kind for each in (*job.diagnosis.findings, *job.diagnosis.remarks)]
            for guess in filter(None, (suggestion(each, kinds) for each in silence)):
                warn(f"--silence left out nothing.{guess}")
        return conclude(job), job.diagnosis
