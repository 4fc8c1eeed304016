"""Corruption of the zip's metadata, which random corruption of a large file rarely hits."""

import numpy as np

import somrl


def test_load_rejects_or_ignores_flipped_bit(tmp_path):
    som = somrl.SOM(2, seed=0).fit([[0.0], [1.0]])
    path = tmp_path / "map.somrl"
    som.save(path)
    content = path.read_bytes()
    for index in range(0, len(content), 3):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        try:
            loaded = somrl.load(path)
        except somrl.SaveFileError as error:
            assert str(error).startswith(str(path))
        else:
            np.testing.assert_array_equal(loaded.prototypes, som.prototypes)
