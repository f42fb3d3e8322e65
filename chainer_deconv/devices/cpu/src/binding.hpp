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

// An argument, as module.cpp has read it. A tuple is a vector.
struct Value {
  std::variant<std::monostate, Index, double, std::string, View, std::vector<Value>> held;
};

template <class T>
void read(const Value& value, T& to) {
  require(std::holds_alternative<T>(value.held), "an argument has the wrong type");
  to = std::get<T>(value.held);
}

inline void read(const Value& value, Reals& to) {
  read<View>(value, to);
  require(to.kind == Kind::real, "an array must hold float16, float32 or float64");
}

inline void read(const Value& value, Result& to) {
  read(value, static_cast<Reals&>(to));
  require(to.is_writable, "a result must be writable");
}

template <class T>
void read(const Value& value, std::vector<T>& to) {
  const auto* items = std::get_if<std::vector<Value>>(&value.held);
  require(items, "an argument must be a tuple");
  for (const Value& item : *items) read(item, to.emplace_back());
}

template <class T>
void read(const Value& value, std::optional<T>& to) {
  if (value.held.index() > 0) read(value, to.emplace());
}

struct Binding {
  using Function = std::function<void(const Call&, const std::vector<Value>&)>;

  // Never destroyed, since a daemon thread may be in a call when the process exits.
  static std::map<std::string, Function>& all() {
    static auto& functions = *new std::map<std::string, Function>;
    return functions;
  }

  template <class... Arguments>
  Binding(const char* name, void (*function)(const Call&, Arguments...)) {
    all()[name] = [function](const Call& call, const std::vector<Value>& values) {
      require(values.size() == sizeof...(Arguments), "the number of arguments is wrong");
      std::tuple<std::decay_t<Arguments>...> arguments;
      std::apply(
          [&](auto&... each) {
            const Value* next = values.data();
            (read(*next++, each), ...);
            function(call, each...);
          },
          arguments);
    };
  }
};
