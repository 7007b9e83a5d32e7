import json
from pathlib import Path

import pytest

from byref.models.local import unload
from byref.models.local.weights import download
from support.local import SMALL, TAGGED_TEMPLATE


@pytest.fixture(autouse=True, scope="module")
def free_memory():
    yield
    unload()


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    """Makes folders that hold the small model, each under another chat template."""

    def make(template=TAGGED_TEMPLATE):
        folder = tmp_path_factory.mktemp("my model")
        for file in Path(download(SMALL.removeprefix("local/"))).iterdir():
            (folder / file.name).symlink_to(file.resolve())
        config = json.loads((folder / "tokenizer_config.json").read_text())
        (folder / "tokenizer_config.json").unlink()
        (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
        return folder

    return make


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache for quantised models. Downloads stay where they are."""

    monkeypatch.setenv("BYREF_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache" / "models-v1"
    unload()
