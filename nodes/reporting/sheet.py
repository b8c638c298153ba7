"""The trials of OriCache Compare, side by side."""

from dataclasses import dataclass

from torch import Tensor

from .canvas import ACCENT, INK, LINE, MARGIN, Canvas, wrapped

GAIN = 8
NARROWEST, WIDEST = 256, 768  # a picture's width on the sheet
CAPTION_LINES = 4


@dataclass(frozen=True)
class Trial:
    tau: float  # 0 for the uncached run
    seconds: float
    computed: int
    evaluations: int
    psnr: float
    ssim: float
    picture: Tensor  # (height, width, channels)

    def caption(self, uncached: "Trial") -> list[str]:
        if self is uncached:
            return ["uncached", f"{self.seconds:.2f} s"]
        return [
            f"τ = {self.tau:g}",
            f"{self.seconds:.2f} s, {uncached.seconds / self.seconds:.1f}× as fast",
            f"{self.computed} of {self.evaluations} computed",
            f"PSNR {self.psnr:.1f} dB, SSIM {self.ssim:.3f}",
        ]


def largest_tau(trials: list[Trial], min_psnr: float) -> float:
    return max((trial.tau for trial in trials[1:] if trial.psnr >= min_psnr), default=0.0)


def _verdict(trials: list[Trial], min_psnr: float) -> str:
    if tau := largest_tau(trials, min_psnr):
        return f"The largest τ that reaches {min_psnr:g} dB is {tau:g}."
    return f"No τ tried reaches {min_psnr:g} dB, so the output is 0 (off). Try smaller values, or lower min_psnr."


def as_text(trials: list[Trial], min_psnr: float, notes: list[str]) -> str:
    return "\n".join([*("; ".join(trial.caption(trials[0])) for trial in trials), _verdict(trials, min_psnr), *notes])


def as_sheet(trials: list[Trial], min_psnr: float, notes: list[str]) -> Tensor:
    uncached, chosen = trials[0], largest_tau(trials, min_psnr)
    height, width = uncached.picture.shape[:2]
    across = min(max(width, NARROWEST), WIDEST)
    size = across, max(1, round(height * across / width))
    page_width = len(trials) * (across + MARGIN) + MARGIN
    heading = wrapped("\n".join([_verdict(trials, min_psnr), *notes]), page_width - 2 * MARGIN)
    captions = 2 * MARGIN + LINE * len(heading)
    top = captions + LINE * CAPTION_LINES + MARGIN // 2
    below = top + size[1] + MARGIN
    canvas = Canvas(page_width, below + size[1] + MARGIN)
    canvas.write(MARGIN, MARGIN, heading)
    canvas.write(
        MARGIN,
        below,
        wrapped(f"To the right: the difference from the uncached picture, magnified {GAIN} times.", across),
    )
    for index, trial in enumerate(trials):
        x, caption = MARGIN + index * (across + MARGIN), trial.caption(uncached)
        if trial.tau == chosen:
            caption[0] += "  (chosen)"
        canvas.write(x, captions, caption, ACCENT if trial.tau == chosen else INK)
        canvas.paste(x, top, trial.picture, size)
        if index:
            canvas.paste(x, below, (trial.picture - uncached.picture).abs() * GAIN, size)
    return canvas.image()
