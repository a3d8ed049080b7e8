"""Writing a batch's rows in flat memory, though its last case may yet show that it has drifted."""

import json
from collections import Counter
from collections.abc import Iterable
from tempfile import TemporaryFile

from dubito.model.audit_draw import AuditDraw
from dubito.model.drift import Watcher, drifted, sources
from dubito.model.prediction_files import RowWriter
from dubito.model.predictions import Predictions


def write_batch(
    parts: Iterable[Predictions], writer: RowWriter, watcher: Watcher, draw: AuditDraw
) -> int:
    """Returns how many rows were accepted. A run that is stopped is judged as it stands.

    A file is written at once, and again if the alarm is raised. Standard output has to wait.
    """
    waits, accepted = watcher.refers and not writer.can_restart, Counter[str]()
    with TemporaryFile("w+", encoding="ascii") as spool:
        try:
            for part in parts:
                rows = draw(part).rows()
                watcher.count(part)
                accepted.update(x for x, ok in zip(sources(part), part.accepted, strict=True) if ok)
                if watcher.refers:
                    print(json.dumps([sources(part), rows, draw(drifted(part)).rows()]), file=spool)
                if not waits:
                    writer(rows)
        finally:
            watcher.log_warning()
            if (referred := watcher.referred_sites()) or waits:
                writer.restart()
                spool.seek(0)
                for line in spool:
                    both = zip(*json.loads(line), strict=True)
                    writer([drift if site in referred else row for site, row, drift in both])
    return sum(count for site, count in accepted.items() if site not in referred)
