"""The base of estimators whose hyperparameters are annotated class attributes."""

import dataclasses
import inspect
from numbers import Integral, Real
from typing import Any, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

from fairreg.errors import InputError


@dataclass_transform(kw_only_default=True, eq_default=False)
class Hyperparameters(BaseEstimator):
    """Turns annotated class attributes into a keyword-only constructor."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherited = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        for field in inherited:
            if field.name in vars(cls) and field.name not in inspect.get_annotations(cls):
                raise TypeError(
                    f"{cls.__name__}.{field.name} overrides a hyperparameter with no annotation, "
                    f"and would be ignored. Write `{field.name}: TYPE = ...`."
                )
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)

    def _check_hyperparameters(self) -> None:
        """Hold numbers and switches to their annotations: "false" would count as true."""
        wanted: dict[Any, Any] = {
            float: (Real, "a number"),
            float | None: (Real | None, "a number"),
            int: (Integral, "a whole number"),
            int | None: (Integral | None, "a whole number"),
            bool: (Integral | np.bool_, "True or False"),
            bool | None: (Integral | np.bool_ | None, "True or False"),
        }
        for field in dataclasses.fields(self):
            accepted, words = wanted.get(field.type, (object, ""))
            if field.name != "random_state" and not isinstance(getattr(self, field.name), accepted):
                raise InputError(
                    f"{field.name} must be {words}, not {getattr(self, field.name)!r}."
                )
