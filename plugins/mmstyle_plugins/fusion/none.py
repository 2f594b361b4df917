import attrs

from mmstyle.contracts import Fusion


class TextOnly(Fusion):
    """Text only: both taps pass through."""

    @attrs.frozen
    class Config:
        pass
