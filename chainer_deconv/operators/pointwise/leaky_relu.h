// For C++ numbers and vectors, CUDA and OpenCL alike. It is also the epilogue of a convolution.
// A slope of 0 must turn minus infinity into 0.

#define LEAKY_RELU(x, slope, zero) ((x) < (zero) ? ((slope) == 0 ? (zero) : (x) * (slope)) : (x))
