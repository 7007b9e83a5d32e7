"""Where a model's files are: its source, and the quantised copy in the user's cache."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import platformdirs

from byref.errors import ProviderError, UsageError, missing_extra

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
QUANTISATION = "Q8_0"
CACHE_VERSION = 1
# What the engine reads. Repositories often hold the same weights in other formats too.
FILES = ["model*.safetensors", "*config.json", "*.index.json", "token*.json", "chat_template.jinja"]


def source_of(name: str) -> str | Path:
    """The folder or the Hugging Face id that a model's name stands for."""
    source = name.partition("/")[2] or DEFAULT_MODEL
    path = Path(source).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.exists() or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise UsageError(
            f"{source!r} is neither a folder nor a Hugging Face id. A local model is named like "
            f"local/{DEFAULT_MODEL} or local/./my-model, and needs safetensors weights."
        )
    return source


def folder_of(source: str | Path) -> Path:
    """Where the quantised copy is kept. The folder exists only once the copy is complete."""
    try:
        version("huggingface-hub")
        facts = [str(source), version("mistralrs"), QUANTISATION]
    except PackageNotFoundError:
        raise missing_extra("local", "The local model") from None
    if isinstance(source, Path):
        files = sorted({file for pattern in FILES for file in source.glob(pattern)})
        facts += [f"{file.name} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
    cache = Path(os.environ.get("BYREF_CACHE") or platformdirs.user_cache_path("byref")).expanduser()
    return cache.resolve() / f"models-v{CACHE_VERSION}" / f"{Path(source).name}-{digest}"


@contextmanager
def _hub_errors(source: str) -> Iterator[None]:
    from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

    try:
        yield
    except (RepositoryNotFoundError, HFValidationError):
        raise UsageError(
            f"{source} is not a folder here, nor a model that Hugging Face lets you read. "
            "Check the name. A gated or private model needs HF_TOKEN."
        ) from None
    except Exception as error:  # the hub lets its HTTP library's errors through
        raise ProviderError(f"Cannot download {source} from Hugging Face: {error}", retryable=False) from None


def download(source: str | Path) -> Path:
    """The folder of the model's original files, which are fetched if need be."""
    if isinstance(source, Path):
        return source
    from huggingface_hub import snapshot_download

    with _hub_errors(source):
        return Path(snapshot_download(source, allow_patterns=FILES))


def pending_download(name: str) -> int | None:
    """The bytes that the model's first start would fetch, or None if it would fetch nothing."""
    source = source_of(name)
    if folder_of(source).exists() or isinstance(source, Path):
        return None
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    with _hub_errors(source), disable_progress_bars():
        files = snapshot_download(source, allow_patterns=FILES, dry_run=True)
    return sum(file.file_size or 0 for file in files if file.will_download) or None
