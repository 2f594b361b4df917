"""mmstyle: a plugin framework for style-conditioned language models. Its public names are in __init__.pyi."""

import lazy_loader as _lazy_loader
from loguru import logger as _logger

__version__ = "0.2.0"

# Imported on first use, so that `import mmstyle` and `mmstyle --help` do not wait for torch.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_logger.disable("mmstyle")  # silent as a library; the command line turns both on
_logger.disable("mmstyle_plugins")
