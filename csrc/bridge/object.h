// Python objects, and their conversion from and to C++. Everything here needs the GIL.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "bridge/gil.h"
#include "xlaplug/sdk/shape.h"

namespace xlaplug::bridge {

// The error for a KeyboardInterrupt.
struct Interrupted : sdk::Error {
  using Error::Error;
};

// Throws Python's current exception as a PJRT error.
[[noreturn]] void ThrowPythonError();

// An owned reference.
class Object {
 public:
  // Takes over the result of a call into Python, which is null if that failed.
  explicit Object(PyObject* result) : object_(result) {
    if (result == nullptr) ThrowPythonError();
  }
  Object(Object&& other) noexcept : object_(other.release()) {}
  ~Object() {
    if (object_ != nullptr) python.Py_DecRef(object_);
  }

  static Object Borrow(PyObject* object);

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  SharedObject Shared() const { return Share(Borrow(object_).release()); }

  Object Attribute(const char* name) const;
  Object CallWith(const Object& tuple) const;
  template <typename... Args>
  Object operator()(const Args&... args) const;

  // These three are for a tuple.
  size_t size() const;
  Object operator[](size_t index) const { return Borrow(python.PyTuple_GetItem(object_, index)); }
  template <typename Convert>
  auto Each(Convert convert) const {
    std::vector<std::invoke_result_t<Convert, const Object&>> items;
    for (size_t i = 0, count = size(); i < count; ++i)
      items.push_back(std::invoke(convert, (*this)[i]));
    return items;
  }

  int64_t Integer() const;
  double Float() const;
  // All text crosses as bytes, so that no conversion can fail on this side.
  std::string Bytes() const;
  // A shape is the name of its dtype, and its dimensions.
  sdk::Shape Shape() const;

 private:
  PyObject* object_;
};

inline Object ToPython(const Object& object) { return Object::Borrow(object.get()); }
inline Object ToPython(bool value) { return Object(python.PyBool_FromLong(value)); }
inline Object ToPython(int64_t value) { return Object(python.PyLong_FromLongLong(value)); }
inline Object ToPython(int value) { return ToPython(int64_t{value}); }
inline Object ToPython(double value) { return Object(python.PyFloat_FromDouble(value)); }
Object ToPython(std::string_view bytes);
Object ToPython(const sdk::Shape& shape);
template <typename... Kinds>
Object ToPython(const std::variant<Kinds...>& value);
template <typename First, typename Second>
Object ToPython(const std::pair<First, Second>& pair);

// Any other container becomes a tuple.
template <typename List,
          typename = std::enable_if_t<!std::is_same_v<typename List::value_type, char>>>
Object ToPython(const List& items) {
  Object tuple(python.PyTuple_New(items.size()));
  Py_ssize_t index = 0;
  for (const auto& item : items)
    python.PyTuple_SetItem(tuple.get(), index++, ToPython(item).release());
  return tuple;
}

template <typename... Items>
Object Tuple(const Items&... items) {
  Object tuple(python.PyTuple_New(sizeof...(items)));
  [[maybe_unused]] Py_ssize_t index = 0;
  (python.PyTuple_SetItem(tuple.get(), index++, ToPython(items).release()), ...);
  return tuple;
}

template <typename... Kinds>
Object ToPython(const std::variant<Kinds...>& value) {
  return std::visit([](const auto& held) { return ToPython(held); }, value);
}

template <typename First, typename Second>
Object ToPython(const std::pair<First, Second>& pair) {
  return Tuple(pair.first, pair.second);
}

template <typename... Args>
Object Object::operator()(const Args&... args) const {
  return CallWith(Tuple(args...));
}

// Returns a Python function that passes its arguments to `body` as a tuple. The function returns
// the pair (0, result), or the status and the message of the error that `body` threw.
Object NewFunction(std::function<Object(const Object&)> body);

// Returns the module xlaplug.sdk._bridge, which is the Python half of this library.
Object BridgeModule();

}  // namespace xlaplug::bridge
