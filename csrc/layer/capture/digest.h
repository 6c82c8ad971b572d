#pragma once

#include <string>
#include <string_view>

namespace xlaplug::layer {

// Returns the BLAKE2b hash of 256 bits (RFC 7693) in hexadecimal. The layer is loaded into other
// people's programs, so it cannot bring a cryptographic library whose version may clash.
std::string Digest(std::string_view data);

}  // namespace xlaplug::layer
