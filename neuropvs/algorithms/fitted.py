"""What tuning returns for every algorithm."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

Search = Literal["fast", "paper"]


@dataclass(frozen=True)
class Tuned:
    """A model refitted on all training rows with the settings that had the lowest RMSE in tuning."""

    model: Any  # has predict(X)
    settings: dict[str, float]  # under the paper's names
    curve: pd.DataFrame  # a row per candidate: its settings, rmse and rmse_se
