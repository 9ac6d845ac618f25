"""This module decides which servers in a study file receive the default model and judge keys."""

import os
from collections.abc import Sequence

from braintrace_eval.core.errors import InputError, some
from braintrace_eval.models import Endpoint, Role
from braintrace_eval.models.endpoint import KEY_SETTINGS, NO_KEY, default_key_variable
from braintrace_eval.runner.session import endpoints_of
from braintrace_eval.workflows.plan import Job, Stage


def _endpoints(stages: Sequence[Stage], role: Role) -> list[Endpoint]:
    jobs = (job for stage in stages for job in stage.jobs)
    return [each for job in jobs for each in endpoints_of(job.config) if each.role == role]


def _has_providers_key(endpoint: Endpoint) -> bool:
    """Return whether a server is a provider's own, and that provider's key variable is set."""
    return not endpoint.url and bool(os.environ.get(endpoint.provider.key_variable))


def _receivers(stages: Sequence[Stage], role: Role) -> set[str]:
    """Return the origins of these stages' servers that may get the model's or judge's default key.

    Raise `InputError` if the key would go to several servers that do not name it.
    """
    variable, endpoints = default_key_variable(role), _endpoints(stages, role)
    if named := {each.origin for each in endpoints if each.api_key_env == variable}:
        return named
    unnamed = [each for each in endpoints if each.api_key_env is None]
    origins = {each.origin for each in unnamed}
    if len(origins) < 2 or not os.environ.get(variable, "").strip():
        return origins
    origins = {each.origin for each in unnamed if not _has_providers_key(each)}
    # A further judge at another address does not compete with the main judge for its key.
    run_endpoints = _endpoints([stage for stage in stages if stage.kind == "run"], role)
    origins = origins.intersection(each.origin for each in run_endpoints) or origins
    if len(origins) > 1:
        raise InputError(
            f"{variable} would be sent to {len(origins)} servers ({some(sorted(origins))}). Give "
            f"each server that needs a key its own variable, with `{KEY_SETTINGS[role]}: NAME`, "
            f"and unset {variable} or name it there."
        )
    return origins


def with_own_keys(plans: Sequence[Sequence[Stage]]) -> list[list[Stage]]:
    """Return the plans with each default API key withheld from servers that it is not meant for."""
    stages = [stage for stages in plans for stage in stages]
    receivers = {role: _receivers(stages, role) for role in KEY_SETTINGS}

    def with_own_key(job: Job) -> Job:
        withheld = {
            KEY_SETTINGS[each.role]: NO_KEY
            for each in endpoints_of(job.config)
            if each.api_key_env is None and each.origin not in receivers[each.role]
        }
        return job.replace(**withheld)

    return [
        [stage._replace(jobs=list(map(with_own_key, stage.jobs))) for stage in stages]
        for stages in plans
    ]
