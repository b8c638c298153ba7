"""Compares caches at equal work in real ComfyUI. Run it again with the same --out to resume."""

import argparse
import os
import sys
from pathlib import Path

import environment
import inprocess

MAX_PROMPT_BYTES = 1 << 20
QUICK = ["matrix", "recipes", "plans", "audio", "roughness"]
STUDIES = [*QUICK, "sweep", "compare", "ablation", "calibration", "samplers", "overhead", "gap"]
METHODS = [
    "fewer",
    "fora",
    "taylorseer",
    "spectrum",
    "speckcast",
    "postcache",
    "pab",
    "easycache",
    "teacache",
    "paper",
    "tuned",
]
MODELS = ["pretrained", "flux", "sd35", "rough", "distilled", "fp8", "framepack"]
REGIMES = ["megapixel", "native"]


def existing(text: str) -> Path:
    path = Path(text).expanduser().resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return path


def weights(text: str) -> Path:
    path = existing(text)
    if path.is_file() and path.suffix not in (".safetensors", ".sft"):
        raise argparse.ArgumentTypeError(f"{text} is not a .safetensors file, and no other format is loaded")
    return path


def miniature(text: str) -> str:
    return text if text in MODELS else str(weights(text))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def budget(text: str) -> tuple[int, int]:
    computed, steps = map(int, text.split("/"))
    if not 6 <= computed < steps:
        raise argparse.ArgumentTypeError("give computed/steps, such as 14/50, with 6 or more computed")
    return steps, computed


def read_prompts(path: Path) -> list[str]:
    if not path.is_file() or path.stat().st_size > MAX_PROMPT_BYTES:
        sys.exit(f"{path.name} must be a text file of at most 1 MiB, with one prompt on each line.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        lines = ["\0"]
    if any("\0" in line for line in lines):
        sys.exit(f"{path.name} is not UTF-8 text. Save it again as UTF-8.")
    return [" ".join(line.split()) for line in lines if line.strip()] or sys.exit(f"{path.name} holds no prompt.")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=environment.ROOT / "output" / "benchmark", help="the folder for the results")
    add("--count", type=positive, help="pictures or videos to measure (default: 4 to 8, or every prompt)")
    add("--budget", type=budget, nargs="+", help="computed/steps to compare at, such as 14/50 10/50")
    add("--method", type=str.lower, choices=METHODS, nargs="+", default=METHODS, help="compare only these")
    add("--mode", choices=["forward (F1)", "inverted"], default="forward (F1)", help="FramePack's sampling order")
    add("--sections", type=positive, default=4, help="the length of each video")
    add("--sampler", default="euler", help="as in KSampler, for comparisons")
    add("--scheduler", default="simple", help="likewise")
    add("--rival", action="append", default=[], help='an installed cache node, as "NodeId name=value ..."')
    add("--custom-nodes", type=existing, help="a folder of node packs to look in, besides ComfyUI's own")
    add = parser.add_argument_group("miniatures").add_argument
    add("--miniature", type=miniature, nargs="+", default=MODELS, help=f"{', '.join(MODELS)}, or a file")
    add("--regime", choices=REGIMES, nargs="+", default=REGIMES)
    add("--study", choices=[*STUDIES, "quick", "all", "real-size", "memory"], nargs="+", default=["compare"])
    add = parser.add_argument_group("your own model").add_argument
    add("--model", type=weights, help="a diffusion model, or a FramePack file or folder")
    add("--prompts", type=existing, help="UTF-8 text with one prompt on each line")
    add("--text-encoder", type=weights, nargs="+")
    add("--text-encoder-type", help="as in ComfyUI's CLIP loaders (default: from the model)")
    add("--vae", type=weights)
    add("--image-encoder", type=weights, help="SigLIP, for FramePack")
    add("--start-image", type=existing, help="for FramePack")
    add("--size", type=positive, help="in pixels (default: 1024, or 640 for FramePack)")
    add("--cfg", type=float, default=1.0)
    add("--shift", type=float, default=0.0, help="default: the model's own")
    options = parser.parse_args(arguments)
    if bool(options.model) != bool(options.prompts):
        parser.error("--model and --prompts go together")
    options.study += QUICK * ("quick" in options.study) + STUDIES * ("all" in options.study)
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    prompts = read_prompts(options.prompts) if options.prompts else []
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the memory profiler would write over the progress bar
    environment.enter()
    inprocess.start()
    from bench import runner

    try:
        runner.run(options, prompts)
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command to go on from here.")


if __name__ == "__main__":
    main()
