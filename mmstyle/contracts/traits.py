"""Reading an optional member by its name, for plugins that meet components of other packages."""

from functools import cache
from typing import Any

from mmstyle.contracts.modules import Tokenizer
from mmstyle.kinds import KINDS, Component, optional_members

# These are read from any module inside a model, or are set by `Fusion.__init__`, so no base class has their default.
_UNDECLARED = ("base", "parameter_group", "out_dim")


@cache
def _defaults() -> dict[str, object]:
    bases: list[type[Component]] = [Tokenizer, *(base for kind in KINDS.values() for base in kind.bases())]
    return dict.fromkeys(_UNDECLARED) | {name: x for base in bases for name, x in optional_members(base).items()}


def trait(component: object, name: str) -> Any:
    """Read an optional member of a component, or that member's default if the component lacks it.

    Args:
        component: a component's class, or a built one.
        name: the member. A name that no kind declares is a KeyError, so a typo cannot pass for "absent".
    """
    return getattr(component, name, _defaults()[name])
