"""Starts a real ComfyUI, and runs a miniature FLUX and a miniature FramePack with and without the caches."""

import argparse
import contextlib
import json
import shutil
import tempfile
import time
import webbrowser
from pathlib import Path
from typing import Any

import environment
import workflow_files
from serving import MINIATURES_NAME, Server, serve

WORKFLOWS = environment.MINIATURES / "workflows"
ZOOM = 2


def _run(server: Server, name: str, **changes: Any) -> dict[str, Any]:
    """The outputs by node title, with `changes` made wherever a node has that input."""
    workflow = workflow_files.read(WORKFLOWS / f"{name}.json")
    prompt = workflow_files.to_prompt(workflow, server.call("/object_info"))
    for node in prompt.values():
        node["inputs"] |= {"resume": False} if "resume" in node["inputs"] else {}
        node["inputs"] |= {key: value for key, value in changes.items() if key in node["inputs"]}
    outputs = server.run(prompt, None if changes else workflow)
    return {node.get("title", node["type"]): outputs.get(str(node["id"])) for node in workflow["nodes"]}


def _headline(outputs: dict[str, Any]) -> str:
    return json.loads(outputs["OriCacheReport"]["json"][0])["runs"][0]["headline"]


def _side_by_side(plain: Any, cached: Any, caption: str) -> Any:
    import numpy as np
    from PIL import Image, ImageDraw

    pair = np.hstack([plain, np.full_like(plain[:, :4], 255), cached]).repeat(ZOOM, 0).repeat(ZOOM, 1)
    page = Image.fromarray(np.pad(pair, ((44, 0), (0, 0), (0, 0)), constant_values=255))
    labels = {(4, 4): caption.replace("×", "x"), (4, 26): "uncached", (page.width // 2 + 4, 26): "cached"}
    for place, text in labels.items():
        ImageDraw.Draw(page).text(place, text, "black", font_size=13 if page.width > 400 else 11)
    return page


def pictures(server: Server, out: Path) -> str:
    import numpy as np
    from PIL import Image
    from skimage.metrics import peak_signal_noise_ratio

    outputs, grids = _run(server, "pictures"), []
    for title in ("Uncached", "Cached"):
        batch = [np.array(Image.open(server.path_of(image))) for image in outputs[title]["images"]]
        grids.append(np.vstack([np.hstack(batch[:2]), np.hstack(batch[2:])]))
    result = f"{_headline(outputs)}, PSNR {peak_signal_noise_ratio(*grids):.1f} dB"
    _side_by_side(grids[0], grids[1], f"Miniature FLUX: {result}").save(out / "pictures.png")
    return f"Miniature FLUX: {result}. See {out / 'pictures.png'}"


def video(server: Server, out: Path) -> str:
    import av
    import numpy as np
    from skimage.metrics import peak_signal_noise_ratio

    clips = []
    for outputs in (_run(server, "video", delta=0), _run(server, "video")):
        path = server.path_of(outputs["SaveVideo"]["images"][0])
        with av.open(str(path)) as container:
            clips.append(np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]))
    shutil.copy(path, out / "video.mp4")
    first, *rest = (_side_by_side(plain, cached, _headline(outputs)) for plain, cached in zip(*clips, strict=True))
    first.save(out / "videos.webp", save_all=True, append_images=rest, duration=33, lossless=True)
    psnr = peak_signal_noise_ratio(*clips)
    return f"Miniature FramePack: {_headline(outputs)}, PSNR {psnr:.1f} dB as MP4. See {out / 'videos.webp'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=environment.ROOT / "output" / "demo", help="a folder for results")
    parser.add_argument("--editor", action="store_true", help="leave the editor open afterwards")
    options = parser.parse_args()
    environment.enter()
    options.out.mkdir(parents=True, exist_ok=True)
    print("Starting ComfyUI", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as base, serve(Path(base), keep=options.out) as server:
        for demo in (pictures, video):
            print(demo(server, options.out), flush=True)
        if options.editor:
            url = f"{server.url}/?template=pictures&source={MINIATURES_NAME}"
            print(f"The editor is at {url} until you press Ctrl+C. What you save goes to {options.out}", flush=True)
            webbrowser.open(url)
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    time.sleep(1)


if __name__ == "__main__":
    main()
