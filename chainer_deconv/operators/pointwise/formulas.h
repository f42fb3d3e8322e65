// FORMULA(name, result), for C++, CUDA and OpenCL alike. `a`, `b` and `c` are elements of the
// inputs, and `p` is a scalar. Each side of a condition needs an element or `zero`.
// A gradient takes that of the result as `a`.
// clang-format off

// A slope of 0 must turn minus infinity into 0.
#define LEAKY_RELU(x) ((x) < zero ? (p == 0 ? zero : (x) * p) : (x))

FORMULA(absolute, a < 0 ? -a : a)
FORMULA(absolute_gradient, b > 0 ? a * p : b < 0 ? -a * p : a * b)
FORMULA(add, a + b)
FORMULA(add_rectified, LEAKY_RELU(a + b))
FORMULA(add_scalar, a + p)
FORMULA(at_least, a < p ? zero + p : a)
FORMULA(at_most, a > p ? zero + p : a)
FORMULA(constant, zero + p)
FORMULA(copy, a)
FORMULA(divide, a / b)
FORMULA(elu, a > 0 ? a : p * expm1(a > 0 ? zero : a))
FORMULA(elu_gradient, b > 0 ? a : a * (b + p))
FORMULA(exponential, exp(a))
FORMULA(hyperbolic_tangent, tanh(a))
FORMULA(hyperbolic_tangent_gradient, a * (1 - b * b))
FORMULA(inverse_count, a > 1 ? 1 / a : zero + 1)
FORMULA(inverse_deviation, sqrt(1 / (a + p)))
FORMULA(leaky_relu, LEAKY_RELU(a))
FORMULA(leaky_relu_gradient, b <= 0 ? a * p : a)
FORMULA(multiply, a * b)
FORMULA(multiply_add, a * b + c)
FORMULA(multiply_add_rectified, LEAKY_RELU(a * b + c))
FORMULA(multiply_scalar, a * p)
FORMULA(negate, -a)
FORMULA(prelu_gradient, b >= 0 ? a : a * c)
FORMULA(prelu_slope_gradient, b >= 0 ? zero : a * b)
FORMULA(relu, a < 0 ? zero : a)
// On a CPU, Chainer multiplies by a mask, so a NaN in the gradient passes. On a GPU it selects.
FORMULA(relu_gradient, b > 0 ? a : IS_GPU ? zero : a * zero)
// Like Chainer's, it reaches 0 long before the subnormal numbers, which are slow.
FORMULA(sigmoid, tanh(a / 2) / 2 + (zero + 1) / 2)
FORMULA(sigmoid_gradient, a * b * (1 - b))
FORMULA(square_root, sqrt(a))
FORMULA(squared_error, (a - b) * (a - b))
FORMULA(squared_error_gradient, a * p * (b - c))
FORMULA(subtract, a - b)
FORMULA(subtract_from_scalar, p - a)
