"""The declarative base and the custom column types."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from pydantic import TypeAdapter
from sqlalchemy import JSON, Dialect, Enum, TypeDecorator
from sqlalchemy.orm import DeclarativeBase

from learners.regions import Region

RegionsById = dict[str, Region]


def get_utc_now() -> datetime:
    """Return the current time as a naive UTC datetime, the form of every stored time."""
    return datetime.now(UTC).replace(tzinfo=None)


class TypedJson(TypeDecorator[Any]):
    """A JSON column whose values pydantic serializes and validates as `value_type`."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def __init__(self, value_type: Any) -> None:
        super().__init__()
        # SQLAlchemy builds the cache key from attributes named after the constructor's parameters.
        self.value_type = value_type
        self._adapter: TypeAdapter[Any] = TypeAdapter(value_type)

    def process_bind_param(self, value: object, dialect: Dialect) -> object:
        if value is None:
            return None
        return self._adapter.dump_python(value, mode="json", exclude_none=True)

    def process_result_value(self, value: object, dialect: Dialect) -> object:
        return None if value is None else self._adapter.validate_python(value)


def _list_enum_values(enum_type: type[StrEnum]) -> list[str]:
    return [member.value for member in enum_type]


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {
        StrEnum: Enum(StrEnum, native_enum=False, length=20, values_callable=_list_enum_values),
        RegionsById: TypedJson(RegionsById),
    }
