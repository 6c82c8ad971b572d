// Converts strings and named values between Python and C++.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>
#include <string_view>

#include "pjrt/named_value.h"

namespace xlaplug::python {

// Decodes a plugin's text, and escapes the bytes that are not UTF-8.
pybind11::str ToText(std::string_view bytes);

pybind11::dict ToDict(const NamedValues& values);

inline std::optional<pybind11::dict> ToDict(const std::optional<NamedValues>& values) {
  return values ? std::optional(ToDict(*values)) : std::nullopt;
}

// Each value's Python type decides its PJRT type; nothing is converted.
NamedValues ToNamedValues(const pybind11::dict& values);

}  // namespace xlaplug::python
