"""Tells our own errors, which must not cost the artist the job, from the model's errors and from cancels."""

from collections.abc import Iterator
from contextlib import contextmanager

from comfy.model_management import InterruptProcessingException


class Failure(Exception):
    """Its cause is an error in our code."""


@contextmanager
def ours() -> Iterator[None]:
    """Surrounds code that runs neither the model nor the sampler."""
    try:
        yield
    except (Failure, InterruptProcessingException):
        raise
    except Exception as error:
        raise Failure(f"{type(error).__name__}: {error}") from error
