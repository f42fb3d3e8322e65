"""The cycles of one core for each unit of work that a method's schedule counts.

``python -m benchmarks.costs --sweep 400 --fit`` times every schedule of random layers on one thread,
and prints this table: a fit by non-negative least squares of the relative errors. These numbers are
from an Intel Xeon (Skylake, 2 GHz), with AVX-512 and AVX2 together.
"""

COSTS: dict[str, dict[str, float]] = {
    "direct": {"product": 0.56, "dot": 0.56, "result": 0, "plane": 0, "packed_weight": 2.5, "tile": 0.3, "lane_sum": 3, "vector_move": 0.35, "scalar_move": 1.2, "run": 20, "short_move": 2.5, "weight": 1.5, "narrow": 0, "box": 0, "listed_run": 0, "tap": 0, "array": 0},
    "winograd": {"product": 0.56, "spectrum": 0.4, "gradient_spectrum": 0.7, "transform": 2.5, "weight": 1.2, "weight_transform": 4, "weight_point": 1.5, "strip": 8000, "guard": 0.3, "array": 0},
    "gemm": {"product": 0.56, "narrow": 0.5, "update": 2, "dot": 0.7, "lane_sum": 4, "gather_run": 4, "gather_vector": 2, "gather_scalar": 1.5, "scatter_run": 4, "scatter_vector": 3, "scatter_scalar": 2, "listed_run": 15, "listed_row": 50, "weight": 0.3, "coarse": 0.2, "transposed": 0.4, "result": 0.4, "block": 2000, "array": 0},
}
