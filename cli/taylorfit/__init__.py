"""Fit a polynomial, set it beside the Taylor polynomial, and say why they differ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from taylorfit.api import Result, advise, descent, fit, load, run, series
    from taylorfit.errors import InputError, RunError
    from taylorfit.regressor import TaylorRegressor
    from taylorfit.version import VERSION as __version__

__all__ = [
    "InputError",
    "Result",
    "RunError",
    "TaylorRegressor",
    "__version__",
    "advise",
    "descent",
    "fit",
    "load",
    "run",
    "series",
]

_HOMES = {"InputError": "errors", "RunError": "errors", "TaylorRegressor": "regressor", "__version__": "version"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command can set up numpy's threads before numpy loads."""
    if name not in __all__:
        raise AttributeError(f"module 'taylorfit' has no attribute {name!r}")
    return getattr(import_module(f"taylorfit.{_HOMES.get(name, 'api')}"), "VERSION" if name == "__version__" else name)


def __dir__() -> list[str]:
    return __all__
