"""First-order kinetics of a pulse at steady state. Times are in minutes and rates per minute."""

from dataclasses import dataclass

import numpy as np

LN_2 = float(np.log(2))


@dataclass(frozen=True)
class Pulse:
    """Old RNA is lost by degradation and by dilution as cells grow. Together they are its turnover."""

    minutes: float
    cell_cycle_minutes: float

    @property
    def growth_rate(self) -> float:
        return LN_2 / self.cell_cycle_minutes if self.cell_cycle_minutes else 0.0

    def new_fraction(self, half_life: np.ndarray) -> np.ndarray:
        return -np.expm1(-(LN_2 / half_life + self.growth_rate) * self.minutes)

    def turnover_rate(self, new_fraction: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return -np.log1p(-new_fraction) / self.minutes

    def half_life(self, turnover_rate: np.ndarray) -> np.ndarray:
        """Infinite where growth alone explains the turnover."""
        with np.errstate(divide="ignore"):
            return LN_2 / np.maximum(turnover_rate - self.growth_rate, 0)
