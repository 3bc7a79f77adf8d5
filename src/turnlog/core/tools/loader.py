"""Loads the tools from the Python files and modules that `tools.python` lists."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from turnlog.core.config.settings import Config
from turnlog.core.tools.decorator import Tool
from turnlog.util.errors import ConfigError, describe_import_error
from turnlog.util.ids import new_id
from turnlog.util.text_files import read_text


def load_tools(config: Config) -> list[Tool[..., Any]]:
    found: list[Tool[..., Any]] = []
    problems = []
    for entry in dict.fromkeys(config.settings.tools.python):
        try:
            tools = [value for value in vars(_load(config, entry)).values() if isinstance(value, Tool)]
        except ConfigError as error:
            problems.append((config.where("tools.python"), str(error)))
        except (Exception, SystemExit) as error:
            problems.append(
                (config.where("tools.python"), f"{entry} could not be loaded: {describe_import_error(error)}")
            )
        else:
            found += tools
            if not tools:
                problems.append((config.where("tools.python"), f"{entry} has no function marked with @tool"))
    if problems:
        raise ConfigError(*problems[0], *problems[1:])
    return found


def _load(config: Config, entry: str) -> ModuleType:
    is_file = entry.endswith(".py") or "/" in entry
    path = config.resolve(entry)
    # As with a script, the modules in the same folder can be imported.
    folder = str(path.parent)
    if folder not in sys.path:
        sys.path.append(folder)
    return _run_file(path) if is_file else importlib.import_module(entry)


def _run_file(path: Path) -> ModuleType:
    # A unique name, so that two servers in one process share no module state.
    module = ModuleType(new_id("turnlog_tools"))
    module.__file__ = str(path)
    code = compile(_source_of(path), path, "exec")
    sys.modules[module.__name__] = module
    exec(code, vars(module))
    return module


def _source_of(path: Path) -> str:
    try:
        return read_text(path)
    except ConfigError as error:
        try:
            # A Python file may declare another encoding in its first lines.
            return importlib.util.decode_source(path.read_bytes())
        except (OSError, SyntaxError, ValueError):
            raise error from None
