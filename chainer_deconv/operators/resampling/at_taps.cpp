// Pick one given tap of each window, or add to it. Taps in the padding are zero.

#include "devices/cpu/src/binding.hpp"
#include "devices/cpu/src/buffer.hpp"

#include "devices/cpu/src/each_level.hpp"

namespace {

class Windows {
 public:
  // Each of `steps` is an axis's kernel, stride and pad.
  Windows(const std::vector<Indices>& steps, const View& coarse, const View& fine)
      : steps_(steps),
        coarse_(coarse.shape.begin() + 2, coarse.shape.end()),
        fine_(fine.shape.begin() + 2, fine.shape.end()),
        strides_(packed_strides(fine_)) {
    for (size_t i = 0; i < steps.size(); ++i) {
      require(steps[i].size() == 3 && steps[i][0] > 0 && steps[i][1] > 0 && steps[i][2] >= 0,
              "an axis needs a kernel, a stride and a pad");
      kernel_.push_back(steps[i][0]);
      extend(offsets_, steps[i][0], [&](Index tap) { return tap * strides_[i]; });
    }
  }

  // Calls visit(window, pixel) for each window of a plane whose tap lies within it.
  template <class Visit>
  void each(const Run taps, Visit visit) const {
    const size_t last = steps_.size() - 1, count = offsets_.size();
    const Index length = coarse_[last], stride = steps_[last][1], windows = product(coarse_);
    const Index* const offsets = offsets_.data();
    const size_t room = std::max<Index>(fine_[last] - kernel_[last] + 1, 0);
    Indices at(last + 1);
    for (Index first = 0; first < windows; first += length) {
      Index origin = 0;
      bool is_inside = true;
      for (size_t i = 0; i < last; ++i) {
        origin += start(i, at[i]) * strides_[i];
        is_inside = is_inside && start(i, at[i]) >= 0 && start(i, at[i]) + kernel_[i] <= fine_[i];
      }
      for (Index i = 0, column = start(last, 0); i < length; ++i, column += stride) {
        const size_t tap = taps.integer(first + i);
        require(tap < count, "an index is outside its window");
        if ((is_inside && size_t(column) < room) || (at[last] = i, has(at, tap)))
          visit(first + i, origin + column + offsets[tap]);
      }
      for (size_t i = last; i-- > 0 && ++at[i] == coarse_[i];) at[i] = 0;
    }
  }

 private:
  Index start(size_t axis, Index window) const {
    return window * steps_[axis][1] - steps_[axis][2];
  }

  bool has(const Indices& window, unsigned tap) const {
    for (size_t i = window.size(); i-- > 0; tap /= unsigned(kernel_[i]))
      if (size_t(start(i, window[i]) + tap % unsigned(kernel_[i])) >= size_t(fine_[i]))
        return false;
    return true;
  }

  const std::vector<Indices>& steps_;
  const Indices coarse_, fine_, strides_;
  Indices kernel_, offsets_{0};
};

template <class T>
void at_taps_in(const Call& call, const Windows& windows, bool is_transposed, const Reals& x,
                const View& taps, const Result& y) {
  const Index planes = x.shape[0] * x.shape[1], inputs = x.size() / planes,
              outputs = y.size() / planes, together = ceil_div(1 << 14, inputs + outputs);
  const auto load = AT_LEVEL(call.level, load<T>);
  const auto store = AT_LEVEL(call.level, store<T>);
  Team team(call.threads);
  std::vector<Buffer<T>> stages(team.size());
  team.run(ceil_div(planes, together), [&](Index item, int member) {
    for (Index plane = item * together; plane < std::min((item + 1) * together, planes); ++plane) {
      char *const source = x.data + plane * inputs * x.item, *const target =
                                                                 y.data + plane * outputs * y.item;
      const bool is_half = x.item == 2;
      T* const from =
          is_half ? stages[member].reserve(inputs + outputs) : reinterpret_cast<T*>(source);
      T* const to = is_half ? from + inputs : reinterpret_cast<T*>(target);
      if (is_half) load(source, 2, 2, inputs, from);
      std::fill_n(to, outputs, 0);
      const Run own = Run{taps.data, taps.item, taps.item}.from(plane * (taps.size() / planes));
      if (is_transposed) windows.each(own, [=](Index i, Index pixel) { to[pixel] += from[i]; });
      else windows.each(own, [=](Index i, Index pixel) { to[i] = from[pixel]; });
      if (is_half) store(to, outputs, target, 2, 2);
    }
  });
}

void at_taps(const Call& call, const std::vector<Indices>& steps, Index is_transposed,
             const Reals& x, const View& taps, const Result& y) {
  const View &coarse = is_transposed ? x : y, &fine = is_transposed ? y : x;
  require(!steps.empty() && x.shape.size() == steps.size() + 2 && x.item == y.item &&
              y.shape.size() == x.shape.size() && x.shape[0] == y.shape[0] &&
              x.shape[1] == y.shape[1] && x.is_packed() && y.is_packed(),
          "the arrays must be packed, of one type, and (n, channels, ...)");
  require(taps.kind == Kind::integer && taps.shape == coarse.shape && taps.is_packed(),
          "the indices must be signed integers, one for each window");
  (x.item == 8 ? at_taps_in<double> : at_taps_in<float>)(call, Windows(steps, coarse, fine),
                                                         is_transposed, x, taps, y);
}

const Binding binding("at_taps", at_taps);

}  // namespace
