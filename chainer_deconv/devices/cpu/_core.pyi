from collections.abc import Callable

levels: list[tuple[str, int, int]]  # the name, bytes in a vector and registers; the fastest first

def __getattr__(name: str) -> Callable[..., None]:
    """A function that an operator has bound: see src/binding.hpp."""
