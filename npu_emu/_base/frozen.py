"""The one way in which a frozen dataclass sets its own fields."""

from typing import Any


def set_fields(instance: object, /, **values: Any) -> None:
    """For `__init__` and `__post_init__` only, where a class normalises its arguments."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)
