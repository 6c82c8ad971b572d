#include "pjrt/named_value.h"

#include <optional>

#include "pjrt/api.h"

namespace xlaplug {
namespace {

struct Writer {
  void operator()(const std::string& value) const {
    out.type = PJRT_NamedValue_kString;
    out.string_value = value.c_str();
    out.value_size = value.size();
  }
  void operator()(int64_t value) const {
    out.type = PJRT_NamedValue_kInt64;
    out.int64_value = value;
  }
  void operator()(const std::vector<int64_t>& value) const {
    out.type = PJRT_NamedValue_kInt64List;
    out.int64_array_value = value.data();
    out.value_size = value.size();
  }
  void operator()(float value) const {
    out.type = PJRT_NamedValue_kFloat;
    out.float_value = value;
  }
  void operator()(bool value) const {
    out.type = PJRT_NamedValue_kBool;
    out.bool_value = value;
  }

  PJRT_NamedValue& out;
};

std::optional<Value> Read(const PJRT_NamedValue& in) {
  switch (ReadEnum(in.type)) {
    case PJRT_NamedValue_kString:
      return CopyString(in.string_value, in.value_size);
    case PJRT_NamedValue_kInt64:
      return in.int64_value;
    case PJRT_NamedValue_kInt64List:
      if (in.int64_array_value == nullptr) return std::vector<int64_t>();
      return std::vector<int64_t>(in.int64_array_value, in.int64_array_value + in.value_size);
    case PJRT_NamedValue_kFloat:
      return in.float_value;
    case PJRT_NamedValue_kBool:
      return in.bool_value;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::vector<PJRT_NamedValue> ToPjrt(const NamedValues& values) {
  // These structs get no zeroed tail, because in an array the struct's size is also its stride.
  std::vector<PJRT_NamedValue> array(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const auto& [name, value] = values[i];
    array[i].struct_size = PJRT_NamedValue_STRUCT_SIZE;
    array[i].name = name.c_str();
    array[i].name_size = name.size();
    array[i].value_size = 1;
    std::visit(Writer{array[i]}, value);
  }
  return array;
}

NamedValues FromPjrt(const PJRT_NamedValue* values, size_t count) {
  NamedValues result;
  for (size_t i = 0; values != nullptr && i < count; ++i) {
    if (auto value = Read(values[i])) {
      result.emplace_back(CopyString(values[i].name, values[i].name_size), *std::move(value));
    }
  }
  return result;
}

}  // namespace xlaplug
