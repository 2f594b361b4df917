"""Typed recipes. Plugins use the option helpers below in their `Config` classes."""

from mmstyle.recipe.options import alternative_option, divides, execution_option, new_option, option
from mmstyle.recipe.tables import TrainConfig

__all__ = ["TrainConfig", "alternative_option", "divides", "execution_option", "new_option", "option"]
