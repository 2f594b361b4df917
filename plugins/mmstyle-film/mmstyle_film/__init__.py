"""Only the registration. The class is named as a string, so `mmstyle list` does not wait for torch."""

import mmstyle
from mmstyle.registry import Registries


@mmstyle.hookimpl
def mmstyle_register(registry: Registries) -> None:
    registry.normalizers.add("film", "mmstyle_film.film:FiLM")
