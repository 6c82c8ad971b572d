// Turns a backend's named values into PJRT's.
#pragma once

#include <mutex>

#include "xlaplug/sdk/backend.h"

namespace xlaplug::sdk::detail {

// Old headers left the last field out of this size, though the caller has it.
inline constexpr size_t kLeastAttributesSize =
    PJRT_STRUCT_SIZE(PJRT_Plugin_Attributes_Args, attributes);

inline void Fill(PJRT_NamedValue& out, const std::string& text) {
  out.type = PJRT_NamedValue_kString;
  out.string_value = text.data();
  out.value_size = text.size();
}

inline void Fill(PJRT_NamedValue& out, const std::vector<int64_t>& list) {
  out.type = PJRT_NamedValue_kInt64List;
  out.int64_array_value = list.data();
  out.value_size = list.size();
}

inline void Fill(PJRT_NamedValue& out, int64_t number) {
  out.type = PJRT_NamedValue_kInt64;
  out.int64_value = number;
}

inline void Fill(PJRT_NamedValue& out, float number) {
  out.type = PJRT_NamedValue_kFloat;
  out.float_value = number;
}

inline void Fill(PJRT_NamedValue& out, bool flag) {
  out.type = PJRT_NamedValue_kBool;
  out.bool_value = flag;
}

inline void Fill(PJRT_NamedValue& out, const Options::Value& value) {
  std::visit([&](const auto& held) { Fill(out, held); }, value);
}

// The result points into `values`.
template <typename Value>
std::vector<PJRT_NamedValue> ToNamedValues(const std::map<std::string, Value>& values) {
  std::vector<PJRT_NamedValue> list;
  for (const auto& [name, value] : values) {
    PJRT_NamedValue& out = list.emplace_back();
    out.struct_size = PJRT_NamedValue_STRUCT_SIZE;
    out.name = name.data();
    out.name_size = name.size();
    out.value_size = 1;
    Fill(out, value);
  }
  return list;
}

// A plugin's attributes must stay valid until the process ends.
inline const std::vector<PJRT_NamedValue>& Interned(NamedValueMap values) {
  static auto& mutex = *new std::mutex;
  static auto& lists = *new std::map<NamedValueMap, std::vector<PJRT_NamedValue>>;
  std::lock_guard lock(mutex);
  const auto [entry, is_new] = lists.try_emplace(std::move(values));
  if (is_new) entry->second = ToNamedValues(entry->first);
  return entry->second;
}

}  // namespace xlaplug::sdk::detail
