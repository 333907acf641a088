"""Tells whether a change to an LLM agent really saves money.

The public names are those listed in ``__init__.pyi``. Each loads when first used; every submodule is private.
"""

import lazy_loader

__version__ = "0.4.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
