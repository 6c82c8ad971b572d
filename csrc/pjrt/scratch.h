#pragma once

#include <cstddef>
#include <memory_resource>
#include <vector>

namespace xlaplug {

// Stack memory for the lists of one call. Without it, a small program would spend a tenth of its
// time in malloc. Longer lists go to the heap.
class Scratch {
 public:
  template <typename T>
  using List = std::pmr::vector<T>;

  template <typename T>
  List<T> Make(size_t size) {
    return List<T>(size, &arena_);
  }

  template <typename T>
  List<T> Reserve(size_t capacity) {
    List<T> list(&arena_);
    list.reserve(capacity);
    return list;
  }

 private:
  alignas(std::max_align_t) std::byte storage_[12 * 1024];
  std::pmr::monotonic_buffer_resource arena_{storage_, sizeof(storage_),
                                             std::pmr::new_delete_resource()};
};

}  // namespace xlaplug
