// The last step of every forward kernel. A slope of 0 must turn minus infinity into 0.
INLINE item finish(real sum, real slope) {
  return narrow(RECTIFIED && sum < 0 ? (slope == 0 ? 0 : sum * slope) : sum);
}
