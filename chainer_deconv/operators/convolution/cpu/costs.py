"""The cycles of one core for each unit of work that a method's schedule counts.

``python -m benchmarks.costs --sweep 400 --fit`` times every schedule of random layers on one thread,
and prints this table: a fit by non-negative least squares of the relative errors. These numbers are
from an Intel Xeon (Skylake, 2 GHz), with AVX-512 and AVX2 together.
"""

COSTS: dict[str, dict[str, float]] = {
    "direct": {
        "product": 0.886,
        "dot": 0.729,
        "result": 2.26,
        "plane": 38.3,
        "packed_weight": 6.49,
        "tile": 0.173,
        "lane_sum": 12.5,
        "vector_move": 0.401,
        "scalar_move": 2.01,
        "run": 40.1,
        "short_move": 3.35,
        "weight": 0.0,
        "narrow": 1.63,
        "box": 3550.0,
        "listed_pixel": 5,
"listed_run": 39.5,
        "tap": 851.0,
        "array": 0.739
    },
    "winograd": {
        "product": 0.975,
        "spectrum": 0.0,
        "gradient_spectrum": 0.284,
        "transform": 9.64,
        "weight": 2.91,
        "weight_transform": 8.81,
        "weight_point": 0.0,
        "strip": 19900.0,
        "guard": 1.16,
        "array": 2.49
    },
    "gemm": {
        "product": 0.841,
        "narrow": 1.32,
        "update": 15.1,
        "dot": 0.512,
        "lane_sum": 8.68,
        "gather_single": 5,
"scatter_single": 5,
"gather_run": 0.588,
        "gather_vector": 6.27,
        "gather_scalar": 2.57,
        "scatter_run": 7.45,
        "scatter_vector": 2.59,
        "scatter_scalar": 2.41,
        "listed_run": 37.8,
        "listed_row": 173.0,
        "weight": 1.86,
        "coarse": 0.604,
        "transposed": 1.16,
        "result": 1.27,
        "block": 3890.0,
        "array": 0.144
    }
}
