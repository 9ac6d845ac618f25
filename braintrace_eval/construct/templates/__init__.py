"""Stage 4: the templates, as definitions over findings and measurements."""

from braintrace_eval.construct.templates.case import CASE
from braintrace_eval.construct.templates.clinical import CLINICAL
from braintrace_eval.construct.templates.closed import CLOSED
from braintrace_eval.construct.templates.open_ended import OPEN

TEMPLATES = sorted([*CLOSED, *OPEN, CASE, *CLINICAL], key=lambda template: template.id)
