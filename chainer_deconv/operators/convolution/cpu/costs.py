"""The cycles of one core for each unit of work that a method's schedule counts.

``python -m benchmarks.costs --sweep 400 --fit`` times every schedule of random layers on one thread,
and prints this table: a fit by non-negative least squares of the relative errors. These numbers are
from an Intel Xeon (Skylake, 2 GHz), with AVX-512 and AVX2 together.
"""

COSTS: dict[str, dict[str, float]] = {
    "direct": {
        "product": 0.887,
        "dot": 0.818,
        "result": 3.45,
        "plane": 22.9,
        "packed_weight": 5.45,
        "tile": 0.0,
        "lane_sum": 9.85,
        "vector_move": 0.847,
        "scalar_move": 1.94,
        "run": 11.2,
        "short_move": 2.29,
        "weight": 0.417,
        "narrow": 1.87,
        "box": 3020.0,
        "short_run": 1.1,
        "far_move": 2.88,
        "gap": 1.05,
        "gap_channel": 339.0,
        "listed_pixel": 11.7,
        "listed_run": 18.2,
        "tap": 1.22,
        "cropped": 8, "array": 0.0567
    },
    "winograd": {
        "product": 1.0,
        "spectrum": 0.0,
        "gradient_spectrum": 0.127,
        "transform": 7.87,
        "weight": 1.8,
        "weight_transform": 0.0,
        "weight_point": 14.9,
        "strip": 12300.0,
        "guard": 0.927,
        "cropped": 8, "array": 1.55
    },
    "gemm": {
        "product": 0.832,
        "narrow": 1.26,
        "update": 8.8,
        "dot": 0.763,
        "lane_sum": 6.83,
        "far_move": 7.58,
        "weight_in_place": 0.5, "coarse_run": 10, "row": 42.6,
        "gather_single": 0.0,
        "scatter_single": 2.5,
        "gather_run": 3.05,
        "gather_vector": 2.8,
        "gather_scalar": 1.83,
        "scatter_run": 8.55,
        "scatter_vector": 0.0,
        "scatter_scalar": 1.5,
        "listed_run": 32.6,
        "listed_row": 60.1,
        "weight": 1.63,
        "coarse": 0.356,
        "transposed": 0.693,
        "result": 1.57,
        "block": 1920.0,
        "cropped": 8, "array": 0.0
    }
}
