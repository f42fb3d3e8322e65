"""The coefficients by which CUDA kernels are ranked, in cycles of one multiprocessor.

They start from the hardware's rates, and were adjusted until the estimates ranked kernels as their
timings do. On the 152 passes used for that, from the benchmark's models and layers in TF32 and
float16 on an H100, the first of eight kernels takes 2% longer than the best, or 4% for gradients.
The costs of strided stores follow 65 deconvolutions on an H200, where that loss is 2% too.
``python -m benchmarks.costs --gpu`` times the kernels in the estimates' order, to check them.
"""

from chainer_deconv.core.integers import ceil_div

# Tensor cores. A step is 8 words of the sum.
TILE_ELEMENTS_PER_CYCLE = 128  # in one step
LEAST_COLUMNS = 24  # A narrower tile takes as long.
EXACT_PRODUCTS = 3  # for float32 that is split in two TF32 parts
CUDNN_COLUMNS = 32  # of its narrowest tile for float32

# Loads and stores.
WINDOW_ELEMENTS_PER_CYCLE = 6  # from global to shared memory
SKIPPED_ELEMENTS_PER_CYCLE = 16  # that lie between those of a strided load
WEIGHT_WORDS_PER_CYCLE = 48
GATHERED_WORDS_PER_CYCLE = 10
ROWS_READ_PER_CYCLE = 4  # from shared memory, in one step
RESULTS_PER_CYCLE = 10
PHASE_ADDRESS_COST = 1 / 16  # in stores: each phase works out its own addresses
SKIPPED_RESULT_COST = 3.5  # in stores, for each result between those of a strided store
SINGLE_RESULT_COST = 1.8  # in stores, where merged phases fill no packet
GRADIENT_ELEMENTS_PER_CYCLE = 8
GRADIENT_RUN_COST = 4  # in elements, for each run that is loaded
UNOVERLAPPED = 0.7  # of the products or the loads, whichever take less time

# Waiting, which the other blocks on a multiprocessor can fill.
LOAD_LATENCY = 900
CHUNK_WAIT, GRADIENT_CHUNK_WAIT = 400, 500
BLOCK_WAIT, GRADIENT_BLOCK_WAIT = 3000, 8000
THIRD_STAGE = 0.5  # of a chunk's waiting is left
UNFILLED = 0.1  # of the waiting

# The other launches.
ADD_LAUNCH, ADD_PART = 3000, 30
ADDED_PER_CYCLE = 500
ARRANGE_LAUNCH, ARRANGED_WORDS_PER_CYCLE = 3000, 260
KEPT_WORDS_PER_CYCLE = 1000  # A constant W is only read.

HOPELESS = 3  # times the best estimate

# The shape of a box, in rows of the product.
WINDOW_PIXEL_COST = 0.2
RUN_COST = 8  # in pixels, for each run of a window
UNALIGNED_FACTOR = 1.05  # for runs that are no multiple of 8


def products(steps: float, rows: int, columns: int, exact: bool) -> float:
    cycles = steps * rows * max(columns, LEAST_COLUMNS) / TILE_ELEMENTS_PER_CYCLE
    return cycles * (EXACT_PRODUCTS if exact else 1)


def overlapped(products: float, loads: float) -> float:
    return max(products, loads) + UNOVERLAPPED * min(products, loads)


def side_by_side(blocks: int, busy: float, waiting: float) -> float:
    """For the blocks that share a multiprocessor."""
    return max(busy * blocks, busy + waiting) + UNFILLED * waiting if blocks else 0


def in_waves(count: int, multiprocessors: int, blocks: int, busy: float, waiting: float) -> float:
    """For `count` blocks, of which a multiprocessor holds some at a time."""
    waves, rest = divmod(ceil_div(count, multiprocessors), blocks)
    return waves * side_by_side(blocks, busy, waiting) + side_by_side(rest, busy, waiting)


def adding(parts: int, size: int) -> float:
    """For the launch that adds partial sums, and for their way through memory."""
    return ADD_LAUNCH + parts * (ADD_PART + size / ADDED_PER_CYCLE) if parts > 1 else 0
