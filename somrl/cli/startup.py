"""Import the libraries without garbage collection.

They create about 250,000 objects that live until exit. The collector would otherwise traverse
those repeatedly during the imports, and several more times when the interpreter shuts down.
"""

import gc
from functools import cache
from importlib import import_module


@cache
def preload_module(name: str) -> None:
    """Import a module, then exclude all existing objects from garbage collection.

    Call it before any user code runs: a frozen file object would never be flushed or closed.
    """
    gc.disable()
    try:
        import_module(name)
        gc.freeze()
    finally:
        gc.enable()
