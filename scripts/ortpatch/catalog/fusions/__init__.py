"""Every fusion and elimination of the CPU provider, as a tiny model that can be written at any opset."""

from ortpatch.catalog.fusions import attention, cleanup, decoder, linear, normalization, quantized

FUSIONS = (
    *cleanup.FUSIONS,
    *linear.FUSIONS,
    *normalization.FUSIONS,
    *attention.FUSIONS,
    *decoder.FUSIONS,
    *quantized.FUSIONS,
)
