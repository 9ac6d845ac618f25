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
_BESIDE_THE_WEIGHTS = ["*.json", "*.jinja", "*.txt", "*.model", "*.py"]
_OF_A_CHECKPOINT = re.compile(
    r".*\.(safetensors|bin|gguf|pt|pth|ckpt|npz)|.*config\.json|chat_template\..*|tokenizer\..*"
)
# A training folder also holds these files and folders, which change no reply.
_OF_TRAINING = re.compile(
    r"\.|checkpoint-|global_step|optimi[sz]er|scheduler|scaler|rng_state|training_args|wandb"
)
_ARGUMENTS_WITH_WEIGHTS = ("pretrained", "peft", "delta", "lora_local_path")  # of lm-eval
# These say where and how fast it runs. Any other argument, such as dtype, makes another judge.
_NOT_OF_THE_JUDGE = {
    "batch_size", "device", "device_map", "enforce_eager", "gpu_memory_utilization",
    "max_model_len", "max_num_seqs", "pipeline_parallel_size", "revision", "tensor_parallel_size",
    "trust_remote_code",
}  # fmt: skip


def _is_only_a_name(judge: str) -> bool:
    """As in a run folder from another machine: its verdicts can be read, but no more made."""
    return bool(_HASHED_NAME.fullmatch(judge)) and not Path(judge).is_dir()


def find_weights(settings: Settings) -> Path:
    """A folder, or a model of the Hub, which is fetched unless the Hub's cache has it."""
    folder = Path(settings.judge).expanduser()
    if not folder.is_dir():
        if _is_only_a_name(settings.judge):
            raise InputError(
                f"The weights of the judge {settings.judge} are not here. Give their folder with "
                f"--judge, and --judge-backend {settings.judge_backend}."
            )
        folder = _fetched(settings.judge, arguments_in(settings.judge_args).get("revision"))
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json. --judge names a model's own folder.")
    return folder


def _fetched(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        wanted = [*_BESIDE_THE_WEIGHTS, "*.safetensors"]
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # the client raises its own, its transport's and the system's
        raise InputError(
            f"The judge {name} is no folder, and cannot be fetched from the Hub "
            f"({explain(error)[:120]}). Give --judge a model's folder or its id on the Hub."
        ) from None


def _files_of(folder: Path) -> Iterator[Path]:
    weights = "*.safetensors" if any(folder.glob("*.safetensors")) else "*.bin"
    for pattern in [*_BESIDE_THE_WEIGHTS, weights]:
        yield from sorted(folder.glob(pattern))


def _checksum(file: Path, cache: Path) -> str:
    """Kept for as long as the file is untouched: weights can take minutes to read."""
    status = file.stat()
    stamp = digest(str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    noted = cache / "checksums" / stamp
    if not noted.exists():
        with file.open("rb") as content:
            write_atomically(noted, hashlib.file_digest(content, xxh3_128).hexdigest())
    return noted.read_text()


def _checksums(files: Sequence[Path], cache: Path) -> list[tuple[str, str]]:
    shown = counting(files, "Files of weights read", len(files))
    return [(file.name, _checksum(file, cache)) for file in shown]


def _checkpoint_files(name: str, revision: str | None) -> list[Path]:
    """List a checkpoint's files. It is a file, a folder, or a model in the Hub's cache."""
    from huggingface_hub import snapshot_download

    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        try:
            path = Path(snapshot_download(name, revision=revision, local_files_only=True))
        except (OSError, ValueError):  # it is not downloaded yet, or is no id of the Hub
            return []
    files = []
    for folder, inner, names in os.walk(path):
        inner[:] = [each for each in inner if not _OF_TRAINING.match(each)]
        kept = (n for n in names if _OF_A_CHECKPOINT.fullmatch(n) and not _OF_TRAINING.match(n))
        files += [Path(folder, each) for each in kept]
    return sorted(files)


def weights_hash(config: RunConfig) -> str | None:
    """Hash the checkpoint and adapters that an lm-eval backend loads, if they are here."""
    if Endpoint.of(config) or config.backend == FUNCTION_BACKEND:
        return None
    arguments = {"pretrained": config.model} | arguments_in(config.model_args)
    names = [arguments[each] for each in _ARGUMENTS_WITH_WEIGHTS if each in arguments]
    files = [_checkpoint_files(name, arguments.get("revision")) for name in names]
    return digest([_checksums(each, config.cache) for each in files]) if any(files) else None


def judge_name(settings: Settings) -> str:
    """NAME@HASH, where the hash is of its files and of the arguments that change its verdicts."""
    if _is_only_a_name(settings.judge):
        return settings.judge
    checksums = dict(_checksums(list(_files_of(find_weights(settings))), settings.cache))
    given = arguments_in(settings.judge_args)
    deciding = {name: given[name] for name in given.keys() - _NOT_OF_THE_JUDGE}
    name = Path(settings.judge).expanduser().absolute().name
    return f"{name}@{digest(checksums, deciding)[:12]}"
