"""What the sources' bounds share: two forms, and two sizes of a loss."""

from dlm._core import arguments


def is_published(form: str) -> bool:
    return arguments.choice("form", form, ("sharper", "published")) == "published"


def width_and_size(loss_range: tuple[float, float]) -> tuple[float, float]:
    """The range R that the sharper forms use, and the bound c on |loss| that the paper uses."""
    low, high = arguments.interval("loss_range", loss_range)
    return high - low, max(-low, high)
