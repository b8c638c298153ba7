"""The server's half of Check: it compares two prompts that have run, one uncached and one as the artist set it."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import folder_paths
from aiohttp import web

from ..reporting.history import Started, started
from ..reporting.record import Record, duration
from ..reporting.report import count_text
from ..reporting.store import server
from .fidelity import IDENTICAL, decibels
from .files import Closeness, closeness, kind_of

File = dict[str, str]  # as in ComfyUI's history

# The least dB for each. They are rules of thumb, which is why the results are shown too.
PICTURE_WORDS = {
    decibels(IDENTICAL): "Identical",
    40: "Practically the same",
    30: "Very close: only fine detail differs",
    24: "Close: some details differ",
    18: "Noticeably different",
}
SOUND_WORDS = {decibels(IDENTICAL): "identical", 25: "practically the same", 15: "close", 8: "noticeably different"}
SHORTEST_LOADING = 0.5  # seconds; less is not worth a word


def _in_words(level: float, words: dict[float, str], otherwise: str) -> str:
    return next((word for least, word in words.items() if level >= least), otherwise)


def _verdict(measured: Closeness) -> str:
    sentences = []
    if (psnr := measured.psnr) is not None:
        sentences.append(f"{_in_words(psnr, PICTURE_WORDS, 'Very different')} ({psnr:.1f} dB).")
    if (snr := measured.audio_snr) is not None:
        sentences.append(f"The sound is {_in_words(snr, SOUND_WORDS, 'very different')} ({snr:.1f} dB).")
    return " ".join(sentences)


def _path(file: File) -> Path:
    return Path(folder_paths.get_directory_by_type(file["type"]), file["subfolder"], file["filename"])


def _files(prompt: Started, node: str) -> list[File]:
    """The pictures, videos and sounds that a node saved or previewed. Packs list them under names of their own."""
    lists = [listed for listed in prompt.outputs.get(node, {}).values() if isinstance(listed, list | tuple)]
    files = [
        one for listed in lists for one in listed if isinstance(one, dict) and one.get("type") in ("output", "temp")
    ]
    files = [{name: file.get(name, "") for name in ("filename", "subfolder", "type")} for file in files]
    return [file for file in files if kind_of(_path(file))]


def _result_nodes(cached: Started) -> list[str]:
    """The nodes after a cached sampler that gave files: first those that save, and those after the most stages."""
    shown = {node: cached.shown_as(node) for node in cached.outputs if _files(cached, node)}
    stages = {node: len(cached.results.behind(shown[node])) for node in shown}
    kinds = cached.results.prompt.kinds
    nodes = [node for node in stages if stages[node] and not str(kinds[shown[node]]).startswith("OriCache")]
    return sorted(nodes, key=lambda node: (_files(cached, node)[0]["type"] != "output", -stages[node]))


def _pairs(uncached: Started, cached: Started, notes: list[str]) -> Iterator[dict[str, Any]]:
    for node in _result_nodes(cached):
        both = list(zip(_files(uncached, node), _files(cached, node), strict=False))
        for number, (reference, result) in enumerate(both, 1):
            try:
                measured = closeness(_path(result), _path(reference))
            except FileNotFoundError:
                raise web.HTTPGone(text="A result's file has been moved or deleted. Check again.") from None
            except (OSError, ValueError, av.FFmpegError) as error:
                notes.append(f"{result['filename']} could not be compared: {error}.")
                continue
            yield {
                "node": cached.shown_as(node),
                "name": f"{number} of {len(both)}" if len(both) > 1 else "",
                "kind": kind_of(_path(result)),
                "uncached": reference,
                "cached": result,
                "size": measured.size,
                "sound": measured.audio_snr is not None,
                "closeness": _verdict(measured),
            }


def _times(uncached: list[Record], cached: list[Record], notes: list[str]) -> str:
    """Of sampling alone: ComfyUI does the rest once, for whichever run comes first."""
    if not (uncached and cached):
        return "No sampler was sped up."
    if any(getattr(record, "restored", None) for record in uncached + cached):
        return "The times cannot be compared, as sections were restored from an earlier run."
    slow, fast = (sum(one.seconds - one.seconds_loading for one in records) for records in (uncached, cached))
    if (loading := sum(one.seconds_loading for one in uncached + cached)) >= SHORTEST_LOADING:
        notes.append(f"The times leave out {duration(loading)} of loading the model.")
    took = f"The original took {duration(slow)} to sample, and the sped-up run {duration(fast)}"
    ratio = f": {slow / fast:.1f}× as fast" if fast else ""
    return f"{took}{ratio}. {count_text(cached)}".strip()


def compare_prompts(uncached: Started, cached: Started) -> dict[str, Any]:
    notes = list(dict.fromkeys(note for record in cached.records() for note in record.notes))
    times = _times(uncached.records(), cached.records(), notes)
    pairs = list(_pairs(uncached, cached, notes))
    if any(pair["kind"] == "video" for pair in pairs):
        notes.append("Videos are compared as saved, so their compression adds to the difference.")
    return {"times": times, "pairs": pairs, "notes": notes}


async def _answer(request: web.Request) -> web.Response:
    uncached, cached = (started(request.query.get(name, "")) for name in ("uncached", "cached"))
    if not (uncached and cached):
        raise web.HTTPNotFound(text="ComfyUI's history no longer holds the two runs. Check again.")
    return web.json_response(await asyncio.to_thread(compare_prompts, uncached, cached))


def add_check_route() -> None:
    if host := server():
        host.routes.get("/oricache/check")(_answer)
