"""Execute notebooks in place, and store only their reproducible outputs.

python scripts/execute_notebooks.py NOTEBOOK...
"""

import sys
from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def compress_png(encoded_png: str) -> str:
    """Reduce a base64-encoded PNG to 256 colours, which divides its size by about three."""
    image, buffer = Image.open(BytesIO(b64decode(encoded_png))).convert("RGB"), BytesIO()
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return b64encode(buffer.getvalue()).decode()


def execute_notebook(path: Path) -> None:
    """Replace the outputs in `path`. If a cell raises an exception, the file is unchanged."""
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":  # notices and warnings may contain local paths
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                if "image/png" in output.get("data", {}):
                    output.data["image/png"] = compress_png(output.data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(argument, flush=True)
        execute_notebook(Path(argument))
