"""The preset that every prompt gets unless it asks for another. It is kept in a file, and is off until set."""

import json
import logging
from pathlib import Path
from typing import Any

import folder_paths

from ..reporting.presets import ORICACHE_PRESETS

OFF = "off"


def is_preset(name: Any) -> bool:
    return isinstance(name, str) and name in ORICACHE_PRESETS


def no_such_preset(field: str, name: Any) -> str:
    return f"{field} is {json.dumps(name)[:80]}, which is not a preset. Choose one of: {', '.join(ORICACHE_PRESETS)}."


def _file() -> Path:
    return Path(folder_paths.get_system_user_directory("oricache"), "settings.json")


def every_prompt() -> str:
    try:
        preset = json.loads(_file().read_bytes())["every_prompt"]
        if not is_preset(preset):
            raise ValueError(no_such_preset("every_prompt", preset))
    except FileNotFoundError:
        return OFF
    except (OSError, ValueError, LookupError, TypeError) as error:
        logging.warning(f"OriCache could not read {_file()} ({error}), so Speed up every prompt is off. Set it again.")
        return OFF
    return preset


def set_every_prompt(preset: str) -> None:
    _file().parent.mkdir(parents=True, exist_ok=True)
    unfinished = _file().with_suffix(".tmp")
    unfinished.write_text(json.dumps({"every_prompt": preset}))
    unfinished.replace(_file())
