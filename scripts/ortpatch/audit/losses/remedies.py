"""What a user can do about a loss."""

from enum import Enum

from ortpatch.runtime.runner import Info

_FIRST_WITH_OPSET_23 = (1, 23)


class Remedy(Enum):
    OUR_WHEEL = "install ortpatch's wheel"
    UINT8 = "run `ortpatch plugin match MODEL --include uint8_activations`, then `ortpatch plugin replace MODEL`"
    QUANTIZE_RESULTS = "quantize the float model with quantize_static, which also quantizes each result"
    FOLD_WEIGHTS = 'set the session option session.disable_quant_qdq to "1", which keeps the weights in float'
    OPSET_17 = "export it as one operator, as torch.onnx.export does from opset_version=17 on"
    OPSET_20 = "export it as one operator, as torch.onnx.export does from opset_version=20 on"
    OPSET_23 = "export it as one operator, as torch.onnx.export does with dynamo=True and opset_version=23"

    def advice(self, runtime: Info | None) -> str | None:
        """For a user of this wheel; None if they have followed it already."""
        if runtime and runtime.is_ours:
            return None if self is Remedy.OUR_WHEEL else str(self.value)
        if self is Remedy.UINT8:
            return f"{Remedy.OUR_WHEEL.value}, or {self.value}"
        if self is Remedy.OPSET_23:
            release = (
                tuple(int(part) for part in runtime.version.split(".")[:2] if part.isdecimal()) if runtime else None
            )
            note = "; that opset needs a newer release" if release and release < _FIRST_WITH_OPSET_23 else ""
            return f"{Remedy.OUR_WHEEL.value}, or {self.value}{note}"
        return str(self.value)
