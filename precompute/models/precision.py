"""How weights can be stored. The CLI imports this module, so it must not import torch."""

from typing import Literal

Precision = Literal["8bit", "4bit", "bf16", "fp32"]
DEFAULT_PRECISION = "8bit"
