"""The convolutional networks of Fergus and of Cireşan et al., in JAX."""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"
