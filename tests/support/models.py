"""Small real models from the Hugging Face Hub."""

import os
from pathlib import Path

from tests.support.commands import python


def download(name):
    arguments = f"'HuggingFaceTB/{name}', ignore_patterns=['onnx/*', 'runs/*']"
    code = f"import huggingface_hub; print(huggingface_hub.snapshot_download({arguments}))"
    return Path(
        python(
            "-c", code, env={"HF_HOME": os.environ["REAL_HF_HOME"], "HF_HUB_OFFLINE": 0}
        ).stdout.strip()
    )
