"""The model card that travels with an export."""

from dubito.export.manifest import Manifest
from dubito.support.text import as_markdown_text


def model_card(manifest: Manifest) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dubito.export", "."),
        undefined=jinja2.StrictUndefined,
        finalize=as_markdown_text,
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
