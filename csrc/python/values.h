// Converts strings and named values between Python and C++.
#pragma once

#include <optional>
#include <string_view>

#include "pjrt/named_value.h"
#include "python/bindings.h"

namespace xlaplug::python {

// Decodes a plugin's text, and escapes the bytes that are not UTF-8.
py::str ToText(std::string_view bytes);

py::dict ToDict(const NamedValues& values);

inline std::optional<py::dict> ToDict(const std::optional<NamedValues>& values) {
  return values ? std::optional(ToDict(*values)) : std::nullopt;
}

// Each value's Python type decides its PJRT type; nothing is converted.
NamedValues ToNamedValues(const py::dict& values);

}  // namespace xlaplug::python
