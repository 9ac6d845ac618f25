"""`braintrace show`: exactly what a model gets for one instance."""

import io
from dataclasses import replace
from pathlib import Path

from braintrace_eval.errors import InputError, some
from braintrace_eval.evidence import Presentation, Selection
from braintrace_eval.evidence.prompts import caption
from braintrace_eval.files import write_atomically
from braintrace_eval.imaging.contact_sheet import contact_sheet
from braintrace_eval.items import CONFIGS, load_items
from braintrace_eval.settings import Settings


def show(settings: Settings, instance_id: str, sheet: Path) -> Presentation:
    """Writes the contact sheet, if there is an image."""
    items = load_items(settings.items, settings.show_columns)
    found = [instance for instance in items.instances if instance.question.id == instance_id]
    if not found:
        steps = [i.question.id for i in items.instances if i.question.item_id == instance_id]
        raise InputError(
            f"{instance_id} is a case. Name a step: {some(steps, 6)}."
            if steps
            else f"The item list has no instance {instance_id!r}. "
            f"Its first is {items.instances[0].question.id}."
        )
    of_item = settings.model_copy(update={"item_ids": (found[0].question.item_id,)})
    selection = Selection.of(of_item, CONFIGS, items)
    if not (own := [i for i in selection.instances if i.question.id == instance_id]):
        raise InputError(f"The ablation {settings.ablation} does not apply to {instance_id}.")
    shown = replace(selection, instances=own).prepare()[instance_id]
    if shown.images:
        labels = [f"{n}. {caption(view)}" for n, view in enumerate(shown.plan.views, 1)]
        setting = f"protocol {settings.protocol}" + (
            f", {settings.ablation}" if settings.ablation else ""
        )
        title = f"{instance_id}, {setting}. Each image is sent alone, unlabelled."
        content = io.BytesIO()
        contact_sheet(title, list(zip(labels, shown.load().images, strict=True))).save(
            content, "PNG"
        )
        write_atomically(sheet, content.getvalue())
    return shown
