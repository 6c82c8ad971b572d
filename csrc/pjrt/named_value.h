#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "pjrt_c_api.h"

namespace xlaplug {

using Value = std::variant<std::string, int64_t, std::vector<int64_t>, float, bool>;
using NamedValues = std::vector<std::pair<std::string, Value>>;

// The result points into `values`.
std::vector<PJRT_NamedValue> ToPjrt(const NamedValues& values);

// Leaves out values of a type that is newer than the header.
NamedValues FromPjrt(const PJRT_NamedValue* values, size_t count);

}  // namespace xlaplug
