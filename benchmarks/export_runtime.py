"""Time models in ONNX Runtime for `export.py`, under an interpreter that need not have somrl.

python benchmarks/export_runtime.py OBSERVATIONS.npy MODEL.onnx ...

Prints each model's seconds per decision and its actions. The models take turns, so that a change
in the machine's load affects all alike.
"""

import json
import sys
import time

import numpy as np
import onnxruntime

BATCH_COUNT = 30

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
sessions = [onnxruntime.InferenceSession(path, options) for path in sys.argv[2:]]
results = [[np.inf, []] for _ in sessions]
for batch in np.array_split(np.load(sys.argv[1])[:, None], BATCH_COUNT):
    for session, result in zip(sessions, results, strict=True):
        start = time.perf_counter()
        actions = [session.run(["action"], {"observation": row})[0] for row in batch]
        result[0] = min(result[0], (time.perf_counter() - start) / len(batch))
        result[1] += np.ravel(actions).tolist()
print(json.dumps(results))
