#pragma once

#include <string_view>

#include "pjrt/api.h"

namespace xlaplug {

// The input of a compile call. The caller keeps the bytes alive.
struct Program {
  std::string_view format;  // "mlir" or "hlo"
  std::string_view code;
  std::string_view compile_options;  // a serialized CompileOptionsProto

  // Fills the arguments of either compile call; they point into `storage`.
  template <typename Args>
  void Fill(Args& args, Padded<PJRT_Program>& storage) const {
    storage.fields.code = const_cast<char*>(code.data());
    storage.fields.code_size = code.size();
    storage.fields.format = format.data();
    storage.fields.format_size = format.size();
    args.program = &storage.fields;
    args.compile_options = compile_options.data();
    args.compile_options_size = compile_options.size();
  }
};

}  // namespace xlaplug
