#pragma once

#include <cstddef>
#include <forward_list>
#include <memory>
#include <new>
#include <stdexcept>
#include <utility>

namespace xlaplug {

// Stack memory for the lists of one call. Without it, a small program would spend a tenth of its
// time in malloc. Longer lists go to the heap.
class Scratch {
 public:
  // A list of fixed capacity, which must not outlive its Scratch. A call makes ten of these, and
  // std::pmr::vector would add a virtual call to make each one and another to free it.
  template <typename T>
  class List {
   public:
    List(List&& other) noexcept
        : first_(other.first_),
          size_(std::exchange(other.size_, 0)),
          capacity_(std::exchange(other.capacity_, 0)) {}
    ~List() { clear(); }

    template <typename... Args>
    void emplace_back(Args&&... args) {
      if (size_ == capacity_) throw std::length_error("A scratch list is full.");
      new (first_ + size_) T(std::forward<Args>(args)...);
      ++size_;
    }
    void push_back(T&& value) { emplace_back(std::move(value)); }
    void clear() { std::destroy_n(first_, std::exchange(size_, 0)); }

    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    T* data() const { return first_; }
    T* begin() const { return first_; }
    T* end() const { return first_ + size_; }
    T& back() const { return first_[size_ - 1]; }
    T& operator[](size_t index) const { return first_[index]; }

   private:
    friend Scratch;
    List(T* first, size_t capacity) : first_(first), capacity_(capacity) {}

    T* first_;
    size_t size_ = 0;
    size_t capacity_;
  };

  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <typename T>
  List<T> Reserve(size_t capacity) {
    static_assert(alignof(T) == alignof(void*));
    return {static_cast<T*>(Take(capacity * sizeof(T))), capacity};
  }

  // Returns a full list of zeroed elements.
  template <typename T>
  List<T> Make(size_t size) {
    List<T> list = Reserve<T>(size);
    std::uninitialized_value_construct_n(list.first_, size);
    list.size_ = size;
    return list;
  }

 private:
  void* Take(size_t bytes) {
    if (bytes > sizeof(storage_) - used_) return TakeFromHeap(bytes);
    return storage_ + std::exchange(used_, used_ + bytes);
  }

  [[gnu::noinline]] void* TakeFromHeap(size_t bytes) {
    return heap_.emplace_front(std::unique_ptr<std::byte[]>(new std::byte[bytes])).get();
  }

  size_t used_ = 0;
  std::forward_list<std::unique_ptr<std::byte[]>> heap_;
  // With more, a call would overflow the smallest stack that Python gives a thread, 32 KiB.
  alignas(void*) std::byte storage_[12 * 1024];
};

}  // namespace xlaplug
