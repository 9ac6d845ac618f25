"""Stage 4: the taxonomy's 31 templates, as definitions over findings and measurements."""

from braintrace_eval.construct.templates.case import CASE
from braintrace_eval.construct.templates.closed import CLOSED
from braintrace_eval.construct.templates.open_ended import OPEN

TEMPLATES = sorted([*CLOSED, *OPEN, CASE], key=lambda template: template.id)
