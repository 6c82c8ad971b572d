// Reads and writes the protobuf wire format, without XLA or protobuf.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "xlaplug/sdk/error.h"

namespace xlaplug::sdk {

struct Field {
  uint64_t number = 0;
  uint64_t integer = 0;
  std::string_view bytes;  // null for an integer
};

inline Error MalformedOptions() { return InvalidArgument("The compile options are malformed."); }

inline uint64_t TakeVarint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const unsigned char byte = rest.front();
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7Fu} << shift;
    if (byte < 0x80) return value;
  }
  throw MalformedOptions();
}

// Splits any protobuf message into fields. Use it for fields that CompileOptions does not read.
inline std::vector<Field> FieldsOf(std::string_view rest) {
  std::vector<Field> fields;
  while (!rest.empty()) {
    const uint64_t key = TakeVarint(rest), kind = key & 7;
    Field& field = fields.emplace_back();
    field.number = key >> 3;
    if (kind == 0) {
      field.integer = TakeVarint(rest);
      continue;
    }
    const uint64_t size = kind == 2 ? TakeVarint(rest) : kind == 1 ? 8 : kind == 5 ? 4 : UINT64_MAX;
    if (size > rest.size()) throw MalformedOptions();
    field.bytes = rest.substr(0, size);
    rest.remove_prefix(size);
  }
  return fields;
}

namespace detail {

inline std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value > 0x7F; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

inline std::string IntegerField(int number, uint64_t value) {
  return Varint(number << 3) + Varint(value);
}

inline std::string BytesField(int number, std::string_view bytes) {
  return (Varint(number << 3 | 2) + Varint(bytes.size())).append(bytes);
}

// Returns the last field of that number, which is null if there is none.
inline std::string_view BytesIn(std::string_view message, uint64_t number) {
  std::string_view found;
  for (const Field& field : FieldsOf(message)) {
    if (field.number == number) found = field.bytes;
  }
  return found;
}

}  // namespace detail
}  // namespace xlaplug::sdk
