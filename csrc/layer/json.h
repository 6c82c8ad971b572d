#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace xlaplug::layer {

// Returns a JSON string. Bytes that are not ASCII stay unchanged, and the reader decodes them.
inline std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 4000;
  std::string quoted = "\"";
  for (const unsigned char byte : text.substr(0, kLongest)) {
    char escape[8];
    if (byte < 0x20 || byte == '"' || byte == '\\') {
      quoted.append(escape, std::snprintf(escape, sizeof(escape), "\\u%04x", byte));
    } else {
      quoted += static_cast<char>(byte);
    }
  }
  return quoted + (text.size() > kLongest ? "...\"" : "\"");
}

// Returns a JSON list. `to_json` converts one item.
template <typename Items, typename ToText>
std::string ListOf(const Items& items, ToText to_json) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + to_json(item);
  return "[" + text + "]";
}

template <typename Numbers>
std::string ListOf(const Numbers& numbers) {
  return ListOf(numbers, [](auto number) { return std::to_string(number); });
}

}  // namespace xlaplug::layer
