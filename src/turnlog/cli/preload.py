"""Imports the libraries of `serve` and `worker`, which is most of a start, with less work and waiting."""

import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

from pydantic import BaseModel


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Import FastAPI, and import aiohttp in a thread until the block ends.

    The block must not run the user's code: two threads that import one package can each find it half loaded.
    """
    with _without_collections(), ThreadPoolExecutor(1) as pool:
        # Most of this is OpenSSL reading the system's certificates, which does not hold the GIL.
        pool.submit(import_module, "aiohttp")
        _import_fastapi()
        yield


@contextmanager
def _without_collections() -> Iterator[None]:
    """What an import creates lives as long as the process, so the garbage collector need never visit it."""
    gc.disable()
    try:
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
