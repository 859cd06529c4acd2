"""A model for Triton's Python back end, which joins its requests into one ONNX Runtime call."""

import os
import sys

sys.path.insert(0, os.environ["SCORER_PACKAGES"])  # the back end ignores PYTHONPATH

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(os.environ["SCORER"], options)

    def execute(self, requests):
        parts = [triton.get_input_tensor_by_name(request, "rows").as_numpy() for request in requests]
        (scores,) = self._session.run(["score"], {"rows": parts[0] if len(parts) == 1 else np.concatenate(parts)})
        responses, start = [], 0
        for part in parts:
            responses.append(
                triton.InferenceResponse([triton.Tensor("score", scores[start : start + len(part), None])])
            )
            start += len(part)
        return responses
