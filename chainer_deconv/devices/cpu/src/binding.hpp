// Make a C++ function callable from Python, by its signature:
//
//   void scale(const Call& call, Reals x, Result y, double factor);
//   const Binding binding("scale", scale);   // _core.scale(level, threads, x, y, factor)
//
// Arguments are checked against their types, and the function runs without the GIL.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "levels.hpp"
#include "view.hpp"

struct Call {
  Level level;
  int threads;
};

// The arrays and numbers of one run of a plan.
struct Frame {
  std::vector<char*> addresses;
  std::vector<double> numbers;
};

// Arguments that only a frame completes.
struct LateView {
  View view;
  Index array, offset;
};

struct LateNumber {
  Index index;
};

// An argument, as python.hpp has read it. A tuple is a vector.
struct Value {
  std::variant<std::monostate, Index, double, std::string, View, std::vector<Value>, LateView,
               LateNumber>
      held;
};

template <class T>
void read(const Frame&, const Value& value, T& to) {
  require(std::holds_alternative<T>(value.held), "an argument has the wrong type");
  to = std::get<T>(value.held);
}

inline void read(const Frame& frame, const Value& value, double& to) {
  if (const auto* late = std::get_if<LateNumber>(&value.held)) to = frame.numbers.at(late->index);
  else read<double>(frame, value, to);
}

inline void read(const Frame& frame, const Value& value, View& to) {
  const auto* late = std::get_if<LateView>(&value.held);
  if (!late) return read<View>(frame, value, to);
  to = late->view;
  to.data = frame.addresses.at(late->array) + late->offset;
}

inline void read(const Frame& frame, const Value& value, Reals& to) {
  read(frame, value, static_cast<View&>(to));
  require(to.kind == Kind::real, "an array must hold float16, float32 or float64");
}

inline void read(const Frame& frame, const Value& value, Result& to) {
  read(frame, value, static_cast<Reals&>(to));
  require(to.is_writable, "a result must be writable");
}

template <class T>
void read(const Frame& frame, const Value& value, std::vector<T>& to) {
  const auto* items = std::get_if<std::vector<Value>>(&value.held);
  require(items, "an argument must be a tuple");
  to.reserve(items->size());
  for (const Value& item : *items) read(frame, item, to.emplace_back());
}

template <class T>
void read(const Frame& frame, const Value& value, std::optional<T>& to) {
  if (value.held.index() > 0) read(frame, value, to.emplace());
}

struct Binding {
  using Function = std::function<void(const Call&, const Frame&, const std::vector<Value>&)>;

  // Never destroyed, since a daemon thread may be in a call when the process exits.
  static std::map<std::string, Function>& all() {
    static auto& functions = *new std::map<std::string, Function>;
    return functions;
  }

  template <class... Arguments>
  Binding(const char* name, void (*function)(const Call&, Arguments...)) {
    all()[name] = [function](const Call& call, const Frame& frame,
                             const std::vector<Value>& values) {
      require(values.size() == sizeof...(Arguments), "the number of arguments is wrong");
      std::tuple<std::decay_t<Arguments>...> arguments;
      std::apply(
          [&](auto&... each) {
            const Value* next = values.data();
            (read(frame, *next++, each), ...);
            function(call, each...);
          },
          arguments);
    };
  }
};
