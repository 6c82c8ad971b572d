// Reads XLA's CompileOptionsProto.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string_view>
#include <variant>
#include <vector>

#include "xlaplug/sdk/protobuf.h"

namespace xlaplug::sdk {

struct CompileOptions {
  using Flag = std::variant<std::string, bool, int64_t, double>;

  explicit CompileOptions(std::string_view proto) : serialized(proto) {
    for (const Field& field : FieldsOf(proto)) {
      if (field.number == 3) ReadBuildOptions(field.bytes);
      if (field.number == 7) ReadFlag(field.bytes);
    }
  }

  int64_t replicas = 1;
  int64_t partitions = 1;
  bool shardy = false;
  // The ids are ordered by replica. The list is empty if the caller did not choose devices.
  std::vector<int64_t> device_ids;
  // The same, but with the devices that the SDK chose if the caller did not.
  std::vector<int64_t> placed_ids;
  std::map<std::string, Flag> flags;
  // This is valid only during the call of Compile.
  std::string_view serialized;

 private:
  void ReadBuildOptions(std::string_view proto) {
    for (const Field& field : FieldsOf(proto)) {
      if (field.number == 4) replicas = field.integer;
      if (field.number == 5) partitions = field.integer;
      if (field.number == 9) ReadAssignment(field.bytes);
      if (field.number == 19) shardy = field.integer;
    }
  }

  void ReadAssignment(std::string_view proto) {
    std::vector<std::vector<int64_t>> by_partition;
    for (const Field& partition : FieldsOf(proto)) {
      if (partition.number != 3) continue;
      std::vector<int64_t>& ids = by_partition.emplace_back();
      for (Field& field : FieldsOf(partition.bytes)) {
        if (field.bytes.data() == nullptr) ids.push_back(field.integer);
        while (!field.bytes.empty()) ids.push_back(TakeVarint(field.bytes));
      }
      if (ids.size() != by_partition.front().size()) throw MalformedOptions();
    }
    for (size_t i = 0; !by_partition.empty() && i < by_partition.front().size(); ++i) {
      for (const auto& ids : by_partition) device_ids.push_back(ids[i]);
    }
  }

  void ReadFlag(std::string_view entry) {
    std::string name;
    Flag value;
    for (const Field& part : FieldsOf(entry)) {
      if (part.number == 1) name = part.bytes;
      if (part.number != 2) continue;
      for (const Field& field : FieldsOf(part.bytes)) {
        if (field.number == 1) value = std::string(field.bytes);
        if (field.number == 2) value = field.integer != 0;
        if (field.number == 3) value = static_cast<int64_t>(field.integer);
        if (field.number == 4 && field.bytes.size() == sizeof(double)) {
          std::memcpy(&value.emplace<double>(), field.bytes.data(), sizeof(double));
        }
      }
    }
    flags[name] = value;
  }
};

}  // namespace xlaplug::sdk
