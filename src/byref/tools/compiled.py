"""The validator and the schema of a function's parameters."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from byref.schemas.slots import Slot
from byref.schemas.walking import Schema

# Keywords of our own in `CompiledFields.slot`. No model sees them.
DECIMAL_MARK = "x-decimal"
SPELLINGS_MARK = "x-spellings"  # maps each other spelling of a key to the one that the schema shows


class CompiledFields:
    """Validates a dict with some fields. `schema` is what a model sees of them."""

    classes: Sequence[type] = ()  # those that have no JSON form, and so need references
    is_strict = False  # some part of it is
    needs_respelling = False  # keys have to be changed to the schema's spelling before validation
    _by_name = True

    def __init__(self, validator: Any, schema: Schema) -> None:
        self._validator = validator
        self.schema = schema

    @cached_property
    def slot(self) -> Slot:
        """The place of the whole dict in a schema that has our marks. Few calls need it."""
        return Slot.of(self.schema | {"additionalProperties": False})

    def validate(self, given: dict[str, Any] | bytes) -> dict[str, Any]:
        """Validate Python values, or JSON text. Raises pydantic's `ValidationError`."""
        run = self._validator.validate_json if isinstance(given, bytes) else self._validator.validate_python
        return run(given, by_alias=True, by_name=self._by_name)  # type: ignore[no-any-return]
