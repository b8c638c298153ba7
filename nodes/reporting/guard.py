"""Keeps an error in the bookkeeping from costing the artist a job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from comfy.model_management import InterruptProcessingException

from ..caching.log import Log


@contextmanager
def harmless(task: str, log: Log | None = None) -> Iterator[None]:
    """Turns an error into a note, which is logged once. `task` follows "could not"."""
    try:
        yield
    except InterruptProcessingException:  # an ordinary Exception in older hosts
        raise
    except Exception:
        log = log or Log()
        note = f"OriCache could not {task}. The result is not affected, and ComfyUI's log has the error."
        if note not in log.notes:
            logging.exception(f"OriCache could not {task}.")
            log.note(note)
