// What variant.cc needs. It is compiled for each variant, so this header stays small.
#pragma once

#include <cstddef>

#include "pjrt_c_api.h"

#define FAKE_EXPORT extern "C" __attribute__((visibility("default")))

namespace fake {

// `null_slot` names a function to leave out. Every struct must have `required_tail` zeroed bytes
// beyond the header's size, as for a newer plugin.
void FillTable(PJRT_Api& table, const char* null_slot, size_t required_tail);

// Replaces the table with that of the variant ACCELERATOR, which accelerator.cc describes.
void FillAcceleratorTable(PJRT_Api& table, const char* null_slot);

}  // namespace fake
