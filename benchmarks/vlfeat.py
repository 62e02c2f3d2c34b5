"""VLFeat's dense SIFT and k-d forest through ctypes, as peers.

Importing raises ModuleNotFoundError where the library is missing. Its calls release the GIL.
"""

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_uint64, c_void_p
from ctypes.util import find_library

import numpy as np

_FLOAT, _SQUARED_L2 = 1, 1  # VL_TYPE_FLOAT, VlDistanceL2


class _SiftFilter(ctypes.Structure):
    """The start of dsift.h's VlDsiftFilter, whose accessors are inline and so not in the library."""

    _fields_ = (
        ("geometry", c_int * 13),
        ("flat_window", c_int),
        ("window_size", c_double),
        ("frames", c_int),
        ("length", c_int),
        ("keypoints", c_void_p),
        ("descriptors", POINTER(c_float)),
    )


_library = find_library("vl")
if _library is None:
    raise ModuleNotFoundError("VLFeat is not installed: apt-get install libvlfeat-dev")
_vl = ctypes.CDLL(_library)
for name, result, arguments in [
    ("vl_set_num_threads", None, [c_uint64]),
    ("vl_dsift_new_basic", POINTER(_SiftFilter), [c_int] * 4),
    ("vl_dsift_process", None, [c_void_p] * 2),
    ("vl_dsift_delete", None, [c_void_p]),
    ("vl_kdforest_new", c_void_p, [c_int, c_uint64, c_uint64, c_int]),
    ("vl_kdforest_build", None, [c_void_p, c_uint64, c_void_p]),
    ("vl_kdforest_set_max_num_comparisons", None, [c_void_p, c_uint64]),
    ("vl_kdforest_query_with_array", c_uint64, [c_void_p, c_void_p, c_uint64, c_uint64, c_void_p, c_void_p]),
    ("vl_kdforest_delete", None, [c_void_p]),
]:
    function = getattr(_vl, name)
    function.restype, function.argtypes = result, arguments
set_threads = _vl.vl_set_num_threads


def dense_sift(grey: np.ndarray, step: int, bin_size: int) -> np.ndarray:
    """Images (n, height, width) to float32 (n, descriptors, 128) of length 512, with the fast flat window."""
    count, height, width = grey.shape
    sift = _vl.vl_dsift_new_basic(width, height, step, bin_size)
    sift.contents.flat_window = 1
    out = np.empty((count, sift.contents.frames, sift.contents.length), np.float32)
    for image, descriptors in zip(np.ascontiguousarray(grey, np.float32), out, strict=True):
        _vl.vl_dsift_process(sift, image.ctypes.data)
        np.multiply(np.ctypeslib.as_array(sift.contents.descriptors, descriptors.shape), 512, out=descriptors)
    _vl.vl_dsift_delete(sift)
    return out


class Forest:
    """Randomised k-d trees over words. Several threads may look up at once."""

    def __init__(self, words: np.ndarray, trees: int, comparisons: int) -> None:
        self._words = np.ascontiguousarray(words, np.float32)  # the forest only points to them
        self._forest = _vl.vl_kdforest_new(_FLOAT, words.shape[1], trees, _SQUARED_L2)
        _vl.vl_kdforest_build(self._forest, len(words), self._words.ctypes.data)
        _vl.vl_kdforest_set_max_num_comparisons(self._forest, comparisons)

    def lookup(self, descriptors: np.ndarray) -> np.ndarray:
        queries = np.ascontiguousarray(descriptors, np.float32)
        found = np.empty(len(queries), np.uint32)
        _vl.vl_kdforest_query_with_array(self._forest, found.ctypes.data, 1, len(found), None, queries.ctypes.data)
        return found

    def __del__(self) -> None:
        _vl.vl_kdforest_delete(self._forest)
