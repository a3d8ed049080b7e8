"""The model card that travels with an export."""

import re

from dubito.export.manifest import Manifest
from dubito.support.text import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~]")


def model_card(manifest: Manifest) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dubito.export", "."),
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    guarantee = manifest.guarantee()
    return environment.get_template("card.md.jinja").render(
        export=manifest,
        columns=manifest.task.findings or manifest.classes,
        guarantee=guarantee.replace("`", "").splitlines(),
        counts={role: own for role, own in manifest.counts.items() if any(own.values())},
    )


def _as_text(value: object) -> str:
    """A class's or a site's name must not become a link, a tag or another cell."""
    return _MARKUP.sub(r"\\\g<0>", printable(str(value)))
