"""Trains a miniature model from a seed. Each takes 4 to 18 minutes on one core that has bf16."""

import argparse
from pathlib import Path

import environment
import inprocess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=["demo", "flux", "sd35", "framepack"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="training steps, if not the recipe's")
    parser.add_argument("--out", type=Path, help="where to save, if not over the committed miniature")
    options = parser.parse_args()
    environment.enter()
    inprocess.start()
    from miniatures.train import train

    path = options.out or environment.MINIATURES / "weights" / f"{options.family}.safetensors"
    train(options.family, path, options.seed, options.steps)


if __name__ == "__main__":
    main()
