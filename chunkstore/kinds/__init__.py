"""What a component may hold. Each kind has a file here, which is found without being listed; `base.py` explains."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
