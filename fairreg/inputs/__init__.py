"""Tables and images, validated once."""

from fairreg.inputs.forms import Inputs, as_inputs

__all__ = ["Inputs", "as_inputs"]
