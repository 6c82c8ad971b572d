// Modules and their kernels. A kernel takes its turn on the stream, and computes nothing.
#include <elf.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "../kernel_observer.h"
#include "driver.h"

using namespace simulated;

// cudart's kernels are blocks of zeros, so they have no name.
struct CUfunc_st {
  const char* name;
};

struct CUmod_st {
  struct Variable {
    CUdeviceptr address;
    size_t bytes;
  };
  std::map<std::string, Variable> variables;
  std::mutex mutex;
  std::map<std::string, CUfunc_st> kernels;
};

namespace {

// XLA keeps a program's constants in the variables of its cubin, which is an ELF file.
void LoadVariables(const char* image, CUmodule module) {
  if (strncmp(image, ELFMAG, SELFMAG) != 0) return;
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
  for (const auto* table = sections; table < sections + header->e_shnum; ++table) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const char* names = image + sections[table->sh_link].sh_offset;
    const auto* symbols = reinterpret_cast<const Elf64_Sym*>(image + table->sh_offset);
    for (const auto* symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol;
         ++symbol) {
      if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT || !symbol->st_size) continue;
      const CUdeviceptr address = Allocate(CurrentDevice(), symbol->st_size);
      if (!address) Fault("There is no device memory for a module's variables.");
      module->variables[names + symbol->st_name] = {address, symbol->st_size};
      if (const auto& section = sections[symbol->st_shndx]; section.sh_type == SHT_PROGBITS) {
        memcpy(BytesAt(address, symbol->st_size), image + section.sh_offset + symbol->st_value,
               symbol->st_size);
      }
    }
  }
}

CUresult Load(const char* function, CUmodule* module, const void* image) {
  if (auto failure = Call(function, {{"gpu", CurrentGpu()}})) return failure;
  *module = new CUmod_st;
  LoadVariables(static_cast<const char*>(image), *module);
  return CUDA_SUCCESS;
}

const char* NameOf(CUfunction kernel) { return kernel->name ? kernel->name : "kernel"; }

std::atomic<void (*)(const KernelRun&)> kernel_observer = nullptr;

CUresult Launch(const char* function, const std::string& name, CUstream stream) {
  if (auto failure = Call(function, {{"gpu", GpuOf(stream)}})) return failure;
  const std::chrono::milliseconds length(Setting("KERNEL_MS", 0));
  Enqueue(stream, [name, length, device = DeviceOf(stream)] {
    const auto start = std::chrono::steady_clock::now();
    std::this_thread::sleep_for(length);
    if (auto* observe = kernel_observer.load()) {
      observe({name, device, start, std::chrono::steady_clock::now()});
    }
  });
  return CUDA_SUCCESS;
}

}  // namespace

void simulated::ObserveKernels(void (*observer)(const KernelRun&)) { kernel_observer = observer; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return Load(__func__, module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule* module, const void* image) {
  return Load(__func__, module, image);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return Load(__func__, module, image);
}

CUresult cuModuleUnload(CUmodule module) {
  if (!module->variables.empty()) WaitForDevice(CurrentDevice());
  for (const auto& [name, variable] : module->variables) Free(variable.address);
  delete module;
  return Call(__func__);
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  const auto found = module->variables.find(name);
  if (found == module->variables.end()) return CUDA_ERROR_NOT_FOUND;
  if (address) *address = found->second.address;
  if (bytes) *bytes = found->second.bytes;
  return Call(__func__);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  std::lock_guard lock(module->mutex);
  auto& [kept_name, kernel] = *module->kernels.try_emplace(name).first;
  kernel.name = kept_name.c_str();
  *function = &kernel;
  return Call(__func__);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return Call(__func__);
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return Call(__func__); }
CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return Call(__func__); }

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction, int, size_t,
                                                              unsigned) {
  *blocks = 1;
  return Call(__func__);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void**, void**) {
  return Launch(__func__, NameOf(kernel), stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction kernel, void**, void**) {
  return Launch(__func__, NameOf(kernel), config->hStream);
}

CUresult cuGraphLaunch(CUgraphExec, CUstream stream) { return Launch(__func__, "graph", stream); }

CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return Call(__func__);
}
