"""Running commands in a new process."""

import os
import subprocess
import sys

BRAINTRACE = (sys.executable, "-m", "braintrace_eval")


def environment(changes):
    return os.environ | {name: str(value) for name, value in (changes or {}).items()}


def python(*arguments, env=None, cwd=None, expect=0):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment(env), cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == expect, done.stdout + done.stderr[-4000:]
    return done


def spawn(*arguments, **how):
    return python("-m", "braintrace_eval", *arguments, **how)


def declared(protocol):
    """The flags with which `score` is told that answers were given under the usual settings."""
    usual = ["--image-cap", 16, "--ablation", "none", "--system-prompt", "default"]
    return ["--protocol", protocol, *usual]
