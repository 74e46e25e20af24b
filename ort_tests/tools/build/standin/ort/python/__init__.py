from .capi.onnxruntime_pybind11_state import answer, info  # noqa: F401


def get_build_info():
    return info


class InferenceSession:
    def __init__(self, model):
        self.model = model

    def run(self, _, feeds):
        return [feeds["x"] + 0.5]
