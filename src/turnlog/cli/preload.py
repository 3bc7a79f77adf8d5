"""Imports the libraries of `serve` and `worker`, which is most of a start, with less work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from pydantic import BaseModel


@contextmanager
def loading_libraries() -> Iterator[None]:
    """What an import creates lives as long as the process, so the garbage collector need never visit it."""
    gc.disable()
    try:
        _import_fastapi()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _import_fastapi() -> None:
    """FastAPI's models of an OpenAPI document inherit this option, so they are built when the document is."""
    BaseModel.model_config["defer_build"] = True
    try:
        import_module("fastapi")
    finally:
        del BaseModel.model_config["defer_build"]
