// The methods as Python calls them. It is not trusted: every size is checked here.

#include "devices/cpu/src/binding.hpp"
#include "depthwise.hpp"
#include "direct.hpp"
#include "gemm.hpp"
#include "loops.hpp"
#include "panels.hpp"
#include "winograd.hpp"

namespace {

constexpr Index largest = Index(1) << 60;

// The arrays are coarse, fine and W. `steps` has the stride, dilation and leading pad of each axis.
Job make_job(const Call& call, Index pass, const std::vector<Reals>& arrays,
             const std::vector<Indices>& steps) {
  require(pass >= 0 && pass <= 2 && arrays.size() == 3, "no such pass");
  const View &coarse = arrays[0], &fine = arrays[1], &W = arrays[2];
  require(arrays[pass].is_writable && arrays[pass].is_packed() && W.is_packed(),
          "the result must be writable, and it and W packed");
  require(!steps.empty() && steps.size() < most_axes, "a layer has 1 to 15 axes");
  const size_t rank = steps.size() + 2;
  require(coarse.shape.size() == rank && fine.shape.size() == rank && W.shape.size() == rank,
          "the arrays' ranks differ");
  const Index groups = fine.shape[1] / W.shape[1];
  require(coarse.shape[0] == fine.shape[0] && coarse.shape[1] == W.shape[0] &&
              fine.shape[1] % W.shape[1] == 0 && W.shape[0] % groups == 0,
          "the arrays' batches or channels differ");
  const auto as_array = [&](const View& view) {
    Indices strides = view.strides;
    strides.erase(strides.begin() + 1);
    return Array{view.data, view.item, view.shape[1] / groups, view.strides[1], strides};
  };
  Job job{Pass(pass),
          groups,
          {{coarse.shape[0], fine.shape[0], 1, 1, 1, 0}},
          as_array(coarse),
          as_array(fine),
          W.data,
          W.item,
          1,
          nullptr,
          call.threads};
  for (size_t i = 2; i < rank; ++i) {
    const Indices& own = steps[i - 2];
    require(own.size() == 3, "an axis takes a stride, a dilation and a pad");
    const Axis axis{coarse.shape[i], fine.shape[i], W.shape[i], own[0], own[1], own[2]};
    require(axis.stride > 0 && axis.stride < largest / axis.coarse && axis.dilate > 0 &&
                axis.dilate < largest / axis.kernel && axis.pad >= 0 && axis.fine < largest,
            "a stride, dilation or pad is out of range");
    job.axes.push_back(axis);
    job.taps *= axis.kernel;
  }
  return job;
}

// The tuples of a method's schedule, in order.
class Numbers {
 public:
  explicit Numbers(const std::vector<Indices>& tuples) : tuples_(tuples) {}

  const Indices& take(size_t count, Index least = 1) {
    require(next_ < tuples_.size() && tuples_[next_].size() == count,
            "a tuple has the wrong length");
    for (Index number : tuples_[next_]) require(number >= least, "a number is out of range");
    return tuples_[next_++];
  }

 private:
  const std::vector<Indices>& tuples_;
  size_t next_ = 0;
};

DirectSchedule direct_schedule(const Job& job, Numbers numbers) {
  const Indices &box = numbers.take(job.axes.size()), &unfolded = numbers.take(job.axes.size(), 0),
                &sizes = numbers.take(3);
  return {box, unfolded, sizes[0], sizes[1], sizes[2]};
}

GemmSchedule gemm_schedule(const Job& job, Numbers numbers) {
  const Indices &flags = numbers.take(3, 0), &sizes = numbers.take(5),
                &box = numbers.take(job.axes.size());
  return {flags[0] > 0, flags[1] > 0, flags[2] > 0, sizes[0], sizes[1],
          sizes[2],     sizes[3],     sizes[4],     box};
}

PanelsSchedule panels_schedule(Numbers numbers) {
  const Indices &ranges = numbers.take(1), &flags = numbers.take(2, 0);
  return {ranges[0], flags[0] > 0, flags[1] > 0};
}

WinogradSchedule winograd_schedule(const Job& job, Numbers numbers,
                                   const std::vector<double>& reals, Index lanes) {
  const Indices &tile = numbers.take(job.axes.size()), &box = numbers.take(job.axes.size()),
                &sizes = numbers.take(5), &flags = numbers.take(1, 0);
  require(sizes[0] % lanes == 0 && sizes[1] % lanes == 0, "strips must be whole vectors");
  require(!reals.empty(), "the matrices do not fit the tiles");
  WinogradSchedule schedule{
      tile,     box,      sizes[0],     sizes[1], sizes[2],
      sizes[3], sizes[4], flags[0] > 0, reals[0], {reals.begin() + 1, reals.end()}};
  size_t count = 0, i = 0;
  for (const TileAxis& axis : tile_axes(job, schedule)) {
    require(axis.points <= most_points && (axis.taps > 1 || axis.tile == 1), "a tile is too large");
    const Axis& own = job.axes[i++];
    require(own.dilate == 1 && own.stride <= own.kernel,
            "the Winograd method has no gaps between taps or windows");
    count += axis.points * (axis.tile + axis.points + axis.taps);
  }
  require(schedule.matrices.size() == count, "the matrices do not fit the tiles");
  return schedule;
}

template <class T>
void run(const Job& job, const std::string& method, Numbers numbers,
         const std::vector<double>& reals, const Kernels<T>& kernels) {
  require(job.pass != Pass::filter_gradient || job.W_item == sizeof(T),
          "a filter gradient must have the type of the sums");
  if (method == "gemm") return Gemm<T>(job, gemm_schedule(job, numbers), kernels).run();
  if (method == "panels") return Panels<T>(job, panels_schedule(numbers), kernels).run();
  if (method == "depthwise") {
    require(job.coarse.channels == 1 && job.fine.channels == 1, "a group has several channels");
    return Depthwise<T>(job, numbers.take(1)[0], kernels).run();
  }
  require(method == "direct" || method == "winograd" || method == "loops", "no such method");
  Finiteness gradient;
  if (method == "loops") Loops<T>(job).run(gradient);
  else if (method == "direct") Direct<T>(job, direct_schedule(job, numbers), kernels).run(gradient);
  else
    Winograd<T>(job, winograd_schedule(job, numbers, reals, kernels.lanes), kernels).run(gradient);
  // These take a NaN to other taps than a product of matrices does.
  if (!gradient.holds())
    Gemm<T>(job, {false, false, false, 128, 128, 128, 1, 1, {}}, kernels).run();
}

void convolve(const Call& call, Index pass, Index sum_item, const std::vector<Indices>& steps,
              const std::string& method, const std::vector<Indices>& numbers,
              const std::vector<double>& reals, const std::vector<Reals>& arrays,
              const std::optional<Reals>& bias, const std::optional<Index>& formula, double number,
              const std::optional<double>& slope, const std::optional<Reals>& other,
              const std::vector<Result>& kept) {
  require(sum_item == 4 || sum_item == 8, "sums must be float32 or float64");
  Job job = make_job(call, pass, arrays, steps);
  if (formula) {
    require(job.pass != Pass::filter_gradient, "a filter gradient has no epilogue");
    job.epilogue.formula =
        sum_item == 4 ? reinterpret_cast<void (*)()>(formula_at<float>(call.level, *formula))
                      : reinterpret_cast<void (*)()>(formula_at<double>(call.level, *formula));
    job.epilogue.number = number, job.epilogue.slope = slope;
  }
  if (other) {
    require(other->item == arrays[pass].item && other->is_packed() &&
                other->size() == arrays[pass].size(),
            "the epilogue's other array does not fit the result");
    job.epilogue.other = other->data;
  }
  for (const Result& each : kept) {
    require(each.shape.size() == 1 && each.is_packed() &&
                reinterpret_cast<std::uintptr_t>(each.data) % 64 == 0,
            "the memory for a constant W must be one aligned row");
    job.kept.emplace_back(each.data, each.shape[0] * each.item);
  }
  if (bias) {
    require(bias->item == sum_item && bias->is_packed() &&
                bias->shape == Indices{job.groups * job.target().channels},
            "the bias does not fit the result");
    job.bias = bias->data;
  }
  sum_item == 4 ? run(job, method, Numbers(numbers), reals, kernels_at<float>(call.level))
                : run(job, method, Numbers(numbers), reals, kernels_at<double>(call.level));
}

const Binding binding("convolve", convolve);

}  // namespace
