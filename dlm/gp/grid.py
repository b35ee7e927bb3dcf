"""The grid that pays for prior settings which were chosen on the counted rows."""

import math
from typing import TypeVar

import numpy as np

from dlm.gp.coordinates import LEAST_NOISE
from dlm.gp.exact import Settings
from dlm.gp.sparse import Parameters

Kernel = TypeVar("Kernel", Parameters, Settings)

_REACH = 12.0
FINE, COARSE = 0.02, 0.25  # steps that give 1,201 and 97 points


class Grid:
    """Rounds settings to points around their starting values, and keeps the bill.

    The starting values must be fixed before the rows are seen.
    """

    def __init__(self, step: float = FINE) -> None:
        self.step, self.nats = step, 0.0
        self.at_edge: list[str] = []

    def _round(self, name: str, offsets: np.ndarray, step: float) -> np.ndarray:
        self.nats += np.size(offsets) * math.log(2 * _REACH / step + 1)
        if np.abs(offsets).max() > _REACH:
            self.at_edge.append(name)
        return step * np.round(np.clip(offsets, -_REACH, _REACH) / step)

    def scale(self, name: str, value: float, start: float) -> float:
        """A positive setting, up to a factor of 160,000 from its start."""
        return float(start * np.exp(self._round(name, np.log(value / start), self.step)))

    def noise(self, value: float, start: float) -> float:
        """Every row pays for an error in the noise, so its grid is always fine."""
        offset = np.log(max(value, 1.02 * LEAST_NOISE) / start)
        return float(start * np.exp(self._round("noise_variance", offset, FINE)))

    def shift(self, name: str, value: float, start: float, unit: float) -> float:
        """A real setting, up to twelve units from its start."""
        return float(
            start + unit * self._round(name, np.asarray((value - start) / unit), self.step)
        )

    def kernel(self, settings: Kernel, start: Kernel, ard: bool) -> Kernel:
        """Without `ard` the length scales have moved by one factor, which is paid for once."""
        offsets = np.log(settings.lengthscale / start.lengthscale)
        offsets = self._round("lengthscale", offsets if ard else offsets[:1], self.step)
        return settings._replace(
            lengthscale=start.lengthscale * np.exp(offsets),
            variance=self.scale("kernel_variance", settings.variance, start.variance),
        )

    @property
    def charges(self) -> dict[str, float]:
        return {"Choice of the prior": self.nats} if self.nats else {}

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.at_edge:
            return ()
        return (
            f"The best {' and '.join(self.at_edge)} lay past the edge of the grid around "
            "the starting value. The bound holds, but may be loose. Put X and y in units of "
            "about 1 by fixed constants, or pass train_size > 0.",
        )
