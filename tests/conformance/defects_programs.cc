// Defects in the programs that the plugin compiles, and in those that it returns.
#include <cstdlib>
#include <cstring>
#include <string>

#include "defects.h"

namespace {

std::string CodeOf(const PJRT_Program* program) { return {program->code, program->code_size}; }

// Compiles the program with the first `from` replaced by `to`.
PJRT_Error* CompileChanged(PJRT_Client_Compile_Args* args, const std::string& from,
                           const std::string& to) {
  std::string code = CodeOf(args->program);
  if (size_t at = code.find(from); at != code.npos) code.replace(at, from.size(), to);
  PJRT_Program changed = *args->program;
  changed.code = code.data();
  changed.code_size = code.size();
  args->program = &changed;
  return real->PJRT_Client_Compile(args);
}

size_t TakeVarint(char*& at) {
  size_t value = 0;
  for (int shift = 0;; shift += 7) {
    value |= size_t(*at & 0x7f) << shift;
    if (!(*at++ & 0x80)) return value;
  }
}

// Calls `visit` with the number and the first byte of each field in the optimized HLO module.
template <typename Visit>
void VisitModule(const PJRT_Program* program, Visit visit) {
  if (!program->code) return;
  char* at = program->code + 1;
  const size_t size = TakeVarint(at);
  for (const char* end = at + size; at < end;) {
    char* field = at;
    const size_t key = TakeVarint(at), value = TakeVarint(at);
    if (key % 8 == 2) at += value;
    visit(key / 8, field);
  }
}

constexpr size_t kOutputSharding = 12, kParameterShardings = 14;
// Field 11 is a bool, so a reader skips a message that has this key.
constexpr char kSkippedKey = 11 * 8 + 2;

PJRT_Client* last_client;

// The real plugin cannot compile for a topology, so its client does that.
PJRT_Error* CompileAhead(PJRT_Compile_Args* a) {
  ARGS(PJRT_Client_Compile, compile);
  compile.client = defect == "aot: needs a client" ? a->client : last_client;
  compile.program = a->program;
  compile.compile_options = a->compile_options;
  compile.compile_options_size = a->compile_options_size;
  static const std::string first_code = CodeOf(a->program);
  static const std::string first_options(a->compile_options, a->compile_options_size);
  PJRT_Program first = *a->program;
  first.code = const_cast<char*>(first_code.data());
  first.code_size = first_code.size();
  if (defect == "aot: keeps the first program") compile.program = &first;
  if (defect == "aot: keeps the first options") {
    compile.compile_options = first_options.data();
    compile.compile_options_size = first_options.size();
  }
  PJRT_Error* error = defect == "aot: add is multiply"
                          ? CompileChanged(&compile, ".add", ".multiply")
                          : real->PJRT_Client_Compile(&compile);
  if (error) return error;
  ARGS(PJRT_LoadedExecutable_GetExecutable, get);
  get.loaded_executable = compile.executable;
  error = real->PJRT_LoadedExecutable_GetExecutable(&get);
  a->executable = get.executable;
  return error;
}

}  // namespace

void PlantInPrograms() {
  if (defect.rfind("aot: ", 0) == 0) {
    REPLACE(PJRT_Client_TopologyDescription, last_client = a->client; return call())
    table.PJRT_Compile = CompileAhead;
  }
  PLANT("sine is cosine", PJRT_Client_Compile, return CompileChanged(a, ".sine", ".cosine"))
  PLANT("program changed", PJRT_Client_Compile,
        return CompileChanged(a, std::getenv("FROM"), std::getenv("TO")))
  BEFORE("operation absent", PJRT_Client_Compile,
         if (CodeOf(a->program).find(std::getenv("OPERATION")) !=
             std::string::npos) return Unimplemented())
  AFTER("shardings dropped", PJRT_Executable_OptimizedProgram,
        VisitModule(a->program, [](size_t number, char* field) {
          if (number == kOutputSharding || number == kParameterShardings) *field = kSkippedKey;
        }))
  // Partitioned programs are spared, so that this breaks only one rule.
  AFTER("unknown optimized format", PJRT_Executable_OptimizedProgram,
        ARGS(PJRT_Executable_NumPartitions, count);
        count.executable = a->executable; real->PJRT_Executable_NumPartitions(&count);
        if (count.num_partitions == 1) a->program->format_size = 2)
  PLANT("optimized mlir", PJRT_Executable_OptimizedProgram,
        const std::string code = std::getenv("OPTIMIZED");
        if (a->program->code) std::memcpy(a->program->code, code.data(), code.size());
        a->program->code_size = code.size(); a->program->format = "mlir";
        a->program->format_size = 4; return nullptr)
}
