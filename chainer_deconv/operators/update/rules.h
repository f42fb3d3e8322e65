// RULE(name, statements) updates an element `p` of a parameter, from its gradient `g`. `s` holds
// its states, and `h` the hyperparameters, of which the rate comes first. kept() rounds a state as
// storing it will.
// clang-format off

// On a GPU, Chainer's step uses the moments before they are rounded.
#define MOMENT(value) (IS_GPU ? value : kept(value))
#define ADAM_MOMENTS s[0] = MOMENT(s[0] + h[1] * (g - s[0])), s[1] = MOMENT(s[1] + h[2] * (g * g - s[1]))
#define ADAM_STEP(v) p = h[6] * p - h[7] * (clip(h[0] / (sqrt(v) + h[3]), h[4], h[5]) * s[0])
#define RMSPROP_MEAN s[0] = kept(h[1] * s[0] + h[2] * g * g)

RULE(divide, p = g / h[0])
RULE(sgd, p -= h[0] * g)
RULE(momentum_sgd, s[0] = kept(h[1] * s[0] - h[0] * g); p += s[0])
RULE(rmsprop, RMSPROP_MEAN; p -= h[0] * g / (sqrt(s[0]) + h[3]))
RULE(rmsprop_with_eps_inside, RMSPROP_MEAN; p -= h[0] * g / sqrt(s[0] + h[3]))
RULE(adam, ADAM_MOMENTS; ADAM_STEP(s[1]))
RULE(amsgrad, ADAM_MOMENTS; s[2] = s[2] >= s[1] ? s[2] : s[1]; ADAM_STEP(s[2]))
