// FORMULA(name, result), for C++ vectors and CUDA alike. `a` and `b` are elements of the inputs,
// and `p` is a scalar. A result needs one of `a`, `b` and `zero` on each side of a condition.

FORMULA(exponential, exp(a))
FORMULA(leaky_relu, LEAKY_RELU(a, p, zero))
FORMULA(leaky_relu_gradient, b <= 0 ? a * p : a)
FORMULA(relu, a < 0 ? zero : a)
// On a CPU, Chainer multiplies by a mask, so a NaN in the gradient passes. On a GPU it selects.
FORMULA(relu_gradient, b > 0 ? a : IS_GPU ? zero : a * zero)
