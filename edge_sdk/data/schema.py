"""What a job's data looks like. Fixed when the job is built, and the same on every device."""

from typing import Literal

import msgspec

from edge_sdk.basics import Task
from edge_sdk.data.spec import DataSpec

REMAINING_LIFE = "remaining life"


class Schema(msgspec.Struct, frozen=True, omit_defaults=True):
    task: Task
    input_shape: tuple[int, ...]
    """(features,), (window, features) or (channels, height, width)."""
    outputs: int
    headline: str
    spec: DataSpec = DataSpec()
    """The job's [data] table with every guess filled in, and no paths."""
    numbers: tuple[str, ...] = ()
    """A table's numeric inputs. The categories' slots follow them in the model's input."""
    version: Literal[1] = 1

    @property
    def categories(self) -> dict[str, int]:
        """In order of name, since an encoder may reorder a mapping."""
        return dict(sorted((self.spec.categories or {}).items()))

    @property
    def classes(self) -> tuple[str, ...]:
        if self.task != "classify":
            return ()
        return tuple(str(name) for name in self.spec.classes or range(self.outputs))

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of what a regression predicts."""
        if self.task != "regress":
            return ()
        if self.spec.remaining_life:
            return (REMAINING_LIFE,)
        return self.spec.target or tuple(f"y{number + 1}" for number in range(self.outputs))

    @property
    def is_image(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def channels(self) -> int:
        """How many inputs are scaled, each by its own mean and deviation."""
        return self.input_shape[0] if self.is_image else self.input_shape[-1] - sum(self.categories.values())

    @property
    def clip(self) -> float:
        """Scaled inputs stay within this many deviations, so that one wild reading cannot derail training."""
        return 100.0 if self.task == "anomaly" else 10.0
