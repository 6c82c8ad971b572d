#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "xlaplug/sdk/error.h"

namespace xlaplug::sdk {

// A client's create options. An option that the backend's constructor does not read is rejected.
class Options {
 public:
  // The types are in the order of PJRT_NamedValue_Type.
  using Value = std::variant<std::string, int64_t, std::vector<int64_t>, float, bool>;

  Options(const PJRT_NamedValue* values, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      values_[std::string(values[i].name, values[i].name_size)] = Read(values[i]);
    }
  }

  // Returns the option, or `otherwise` if it was not given. T is one of Value's types.
  template <typename T>
  T Get(const std::string& name, T otherwise) {
    static constexpr const char* kNames[] = {"a string", "an integer", "a list", "a float",
                                             "a bool"};
    asked_.insert(name);
    const auto found = values_.find(name);
    if (found == values_.end()) return otherwise;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    throw InvalidArgument("The option " + name + " is " + kNames[found->second.index()] +
                          ". Give " + kNames[Value(std::in_place_type<T>).index()] + ".");
  }

  // Returns all options, and accepts them whatever their names are.
  const std::map<std::string, Value>& All() {
    for (const auto& option : values_) asked_.insert(option.first);
    return values_;
  }

  void RefuseTheRest() const {
    for (const auto& option : values_) {
      if (asked_.count(option.first)) continue;
      std::string known;
      for (const std::string& name : asked_) known += " " + name;
      throw InvalidArgument("There is no option " + option.first + ". The options are:" + known);
    }
  }

 private:
  static Value Read(const PJRT_NamedValue& in) {
    switch (ReadEnum(in.type)) {
      case PJRT_NamedValue_kString:
        return std::string(in.string_value, in.value_size);
      case PJRT_NamedValue_kInt64:
        return in.int64_value;
      case PJRT_NamedValue_kInt64List:
        return std::vector<int64_t>(in.int64_array_value, in.int64_array_value + in.value_size);
      case PJRT_NamedValue_kFloat:
        return in.float_value;
      case PJRT_NamedValue_kBool:
        return in.bool_value;
    }
    throw InvalidArgument("An option has a type that is newer than this plugin.");
  }

  std::map<std::string, Value> values_;
  std::set<std::string> asked_;
};

}  // namespace xlaplug::sdk
