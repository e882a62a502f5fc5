"""Identity or sigmoid, by the model's name, on Triton's Python backend."""

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        self.identity = args["model_name"] == "identity"

    def execute(self, requests):
        responses = []
        for request in requests:
            x = backend.get_input_tensor_by_name(request, "x").as_numpy()
            y = x if self.identity else 1 / (1 + np.exp(-x))
            responses.append(backend.InferenceResponse([backend.Tensor("y", y)]))
        return responses
