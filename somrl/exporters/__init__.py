"""Export an agent's greedy policy as a C header, an ONNX model or a small `.somrl` file."""
