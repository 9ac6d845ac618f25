"""This module selects questions by level and by template."""

from collections.abc import Collection
from typing import NamedTuple

from braintrace_eval.core.errors import InputError
from braintrace_eval.items.instances import Reference


class QuestionFilter(NamedTuple):
    """A filter keeps the questions that have one of its levels and one of its templates.

    An empty tuple allows every level, or every template.
    """

    levels: tuple[str, ...] = ()  # such as L3
    templates: tuple[str, ...] = ()  # such as L3.1

    def keeps(self, reference: Reference) -> bool:
        has_level = not self.levels or f"L{reference.level}" in self.levels
        return has_level and (not self.templates or reference.template in self.templates)

    @property
    def label(self) -> str | None:
        """Return the words that mark a result under this filter, or None if it keeps everything."""
        names = self.templates or self.levels
        return f"only {' and '.join(names)}" if names else None

    def check(self, references: Collection[Reference]) -> None:
        """Raise `InputError` unless each of this filter's names selects some of the questions."""
        present = {r.template for r in references}
        kept = {name for r in references if self.keeps(r) for name in (f"L{r.level}", r.template)}
        for name in (each for each in (*self.templates, *self.levels) if each not in kept):
            if self.levels and self.templates:
                raise InputError(
                    f"No question of {name} has both one of the levels and one of the templates. "
                    "Give either --level or --template."
                )
            raise InputError(
                f"No question is of {name}. The templates are {', '.join(sorted(present))}."
            )
