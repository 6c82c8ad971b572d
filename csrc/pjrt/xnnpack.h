// XLA's CPU compiler may give a matrix product to XNNPACK. That kernel keeps a packed copy of its
// right operand, and takes any later operand at the same address for the same one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace xlaplug {

inline constexpr std::string_view kXnnpackFlag = "xla_cpu_use_xnnpack";

// Returns serialized compile options with the kernel turned off.
std::string WithoutXnnpack(std::string_view options);

// Returns a serialized executable whose products pack their operands at each call, or nothing if
// they do so already.
std::optional<std::string> WithoutKeptOperands(std::string_view executable);

}  // namespace xlaplug
