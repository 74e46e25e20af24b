"""One module for each family of passes. Importing it registers its patterns."""

from . import (
    activations,
    attention,
    convolutions,
    eliminations,
    exports,
    layouts,
    matmuls,
    norms,
    qdq,
    shapes,
    transformers,
    transposes,
)
from .registry import PATTERNS

__all__ = [
    "PATTERNS",
    "activations",
    "attention",
    "convolutions",
    "eliminations",
    "exports",
    "layouts",
    "matmuls",
    "norms",
    "qdq",
    "shapes",
    "transformers",
    "transposes",
]
