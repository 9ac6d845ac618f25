"""Find the weights of a local model or judge, and identify them by their content."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from xxhash import xxh3_128

from braintrace_eval.config.choices import FUNCTION_BACKEND
from braintrace_eval.config.settings import RunConfig, Settings, arguments_in
from braintrace_eval.core.errors import InputError, explain
from braintrace_eval.core.progress import counting
from braintrace_eval.models.endpoint import Endpoint
from braintrace_eval.storage.files import digest, write_atomically

_HASHED_NAME = re.compile(r".+@[0-9a-f]{12}")
_AUXILIARY_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.py"]
_CHECKPOINT_FILE = re.compile(
    r".*\.(safetensors|bin|gguf|pt|pth|ckpt|npz)|.*config\.json|chat_template\..*|tokenizer\..*"
)
# A training folder also holds files and folders that start like this, and change no reply.
_TRAINING_FILE = re.compile(r"\.|optimi[sz]er|scheduler|scaler|rng_state|training_args")
_TRAINING_FOLDER = re.compile(r"\.|checkpoint-|global_step|wandb")
_ARGUMENTS_WITH_WEIGHTS = ("pretrained", "peft", "delta", "lora_local_path")  # of lm-eval
# These arguments do not enter the judge's name. Any other, such as dtype, makes a different judge.
_UNHASHED_ARGUMENTS = {
    "batch_size", "device", "device_map", "enforce_eager", "gpu_memory_utilization",
    "max_model_len", "max_num_seqs", "pipeline_parallel_size", "revision", "tensor_parallel_size",
    "trust_remote_code",
}  # fmt: skip


def _is_only_a_name(judge: str) -> bool:
    """Tell whether a judge is given as NAME@HASH, with no folder of weights on this machine.

    This happens with a run folder from another machine. The judge's saved verdicts can be read, but
    no new verdicts can be made.
    """
    return bool(_HASHED_NAME.fullmatch(judge)) and not Path(judge).is_dir()


def find_weights(settings: Settings) -> Path:
    """Return the folder with the judge's weights, downloading them from the Hub if necessary."""
    folder = Path(settings.judge).expanduser()
    if not folder.is_dir():
        if _is_only_a_name(settings.judge):
            raise InputError(
                f"The weights of the judge {settings.judge} are not here. Give their folder with "
                f"--judge, and --judge-backend {settings.judge_backend}."
            )
        folder = _download(settings.judge, arguments_in(settings.judge_args).get("revision"))
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json. Give --judge the model's folder.")
    return folder


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        wanted = [*_AUXILIARY_FILES, "*.safetensors"]
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # the client raises its own, its transport's and the system's
        raise InputError(
            f"The judge {name} is not a folder, and cannot be downloaded from the Hub "
            f"({explain(error)[:120]}). Give --judge a model's folder or its id on the Hub."
        ) from None


def _files_of(folder: Path) -> Iterator[Path]:
    weights = "*.safetensors" if any(folder.glob("*.safetensors")) else "*.bin"
    for pattern in [*_AUXILIARY_FILES, weights]:
        yield from sorted(folder.glob(pattern))


def _checksum(file: Path, cache: Path) -> str:
    """Return a file's checksum, which is kept in the `cache` folder until the file changes.

    Reading a file of weights can take minutes.
    """
    status = file.stat()
    stamp = digest(str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cached = cache / "checksums" / stamp
    if not cached.exists():
        with file.open("rb") as content:
            write_atomically(cached, hashlib.file_digest(content, xxh3_128).hexdigest())
    return cached.read_text()


def _checksums(files: Sequence[Path], cache: Path) -> list[tuple[str, str]]:
    shown = counting(files, "Weight files read", len(files))
    return [(file.name, _checksum(file, cache)) for file in shown]


def _checkpoint_files(name: str, revision: str | None) -> list[Path]:
    """List the weight, config and tokenizer files of a checkpoint, without its training state.

    `name` is a file, a folder, or a model in the Hub's cache at `revision`. The list is empty if
    the checkpoint is not on this machine.
    """
    from huggingface_hub import snapshot_download

    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        try:
            path = Path(snapshot_download(name, revision=revision, local_files_only=True))
        except (OSError, ValueError):  # it is not downloaded yet, or is not a Hub id
            return []
    files = []
    for folder, inner, names in os.walk(path):
        inner[:] = [each for each in inner if not _TRAINING_FOLDER.match(each)]
        kept = (n for n in names if _CHECKPOINT_FILE.fullmatch(n) and not _TRAINING_FILE.match(n))
        files += [Path(folder, each) for each in kept]
    return sorted(files)


def weights_hash(config: RunConfig) -> str | None:
    """Hash the checkpoint and adapters that a run's configuration gives to an lm-eval backend.

    The result is None for any other backend, and if the files are not on this machine.
    """
    if Endpoint.of(config) or config.backend == FUNCTION_BACKEND:
        return None
    arguments = {"pretrained": config.model} | arguments_in(config.model_args)
    names = [arguments[each] for each in _ARGUMENTS_WITH_WEIGHTS if each in arguments]
    files = [_checkpoint_files(name, arguments.get("revision")) for name in names]
    return digest([_checksums(each, config.cache) for each in files]) if any(files) else None


def judge_name(settings: Settings) -> str:
    """Return the name of the in-process judge that the settings select, in the form NAME@HASH.

    The hash covers the judge's files and the arguments that can change its verdicts. The weights
    are downloaded if necessary. A judge that is given only as NAME@HASH keeps that name.
    """
    if _is_only_a_name(settings.judge):
        return settings.judge
    checksums = dict(_checksums(list(_files_of(find_weights(settings))), settings.cache))
    given = arguments_in(settings.judge_args)
    deciding = {name: given[name] for name in given.keys() - _UNHASHED_ARGUMENTS}
    name = Path(settings.judge).expanduser().absolute().name
    return f"{name}@{digest(checksums, deciding)[:12]}"
