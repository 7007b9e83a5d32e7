"""What `Model` declares about itself."""

import pytest

from byref import Model, Settings
from byref.models.settings import SETTINGS


def test_the_declared_settings_are_those_that_are_checked():
    assert list(Settings.__annotations__) == list(SETTINGS)


@pytest.mark.parametrize(
    ("name", "options", "protocol"),
    [
        ("anthropic/m", {}, "anthropic"),
        ("openai/m", {"protocol": "openai-chat"}, "openai-chat"),
        ("gemini/m", {"base_url": "http://127.0.0.1:1/v1"}, "openai-chat"),
        ("local", {}, None),
    ],
)
def test_a_model_tells_its_protocol(name, options, protocol):
    assert Model(name, **options).protocol == protocol
