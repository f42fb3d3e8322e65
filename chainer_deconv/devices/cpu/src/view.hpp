// An array of Python's, for the length of a call. It is aligned and not empty.
#pragma once

#include "team.hpp"

enum class Kind { real, integer, unsigned_integer, boolean };

struct View {
  char* data;
  Kind kind;
  int item;  // bytes in an element
  bool is_writable;
  Indices shape, strides;  // Strides are in bytes. That of an axis of size 1 is `item`.

  Index size() const { return product(shape); }

  bool is_packed() const {
    Index step = item;
    for (size_t i = shape.size(); i-- > 0; step *= shape[i])
      if (shape[i] > 1 && strides[i] != step) return false;
    return true;
  }
};

// A view of float16, float32 or float64.
struct Reals : View {};

// One that is writable too.
struct Result : Reals {};

// Views of one shape, cut into runs: evenly spaced elements, as long as the strides of all allow.
class Traversal {
 public:
  explicit Traversal(const std::vector<const View*>& views) : strides_(views.size()) {
    for (const View* view : views) require(view->shape == views[0]->shape, "the shapes differ");
    for (size_t axis = 0; axis < views[0]->shape.size(); ++axis) {
      const Index size = views[0]->shape[axis];
      if (size == 1) continue;
      bool merges = !shape_.empty();
      for (size_t i = 0; merges && i < views.size(); ++i)
        merges = strides_[i].back() == size * views[i]->strides[axis];
      if (merges) shape_.back() *= size;
      else shape_.push_back(size);
      for (size_t i = 0; i < views.size(); ++i) {
        if (merges) strides_[i].pop_back();
        strides_[i].push_back(views[i]->strides[axis]);
      }
    }
  }

  // Calls visit(first element, count) for every run, or piece of one, on some threads.
  template <class Visit>
  void each_run(int threads, Visit visit) const {
    constexpr Index piece = 1 << 14;
    const Index size = product(shape_);
    Team(threads).run(ceil_div(size, piece), [&](Index item, int) {
      each_run(item * piece, std::min((item + 1) * piece, size), visit);
    });
  }

  template <class Visit>
  void each_run(Index first, Index stop, Visit visit) const {
    const Index length = shape_.empty() ? 1 : shape_.back();
    for (Index count; first < stop; first += count)
      visit(first, count = std::min(stop - first, length - first % length));
  }

  Index stride(size_t view) const { return shape_.empty() ? 0 : strides_[view].back(); }

  // In bytes, of an element that is counted in row-major order.
  Index offset(size_t view, Index element) const {
    Index bytes = 0;
    for (size_t i = shape_.size(); i-- > 0; element /= shape_[i])
      bytes += element % shape_[i] * strides_[view][i];
    return bytes;
  }

 private:
  Indices shape_;
  std::vector<Indices> strides_;
};
