#include "layer/capture/digest.h"

#include <endian.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace xlaplug::layer {
namespace {

using HashState = std::array<uint64_t, 8>;

constexpr size_t kHashBlock = 128, kDigestBytes = 32;
constexpr HashState kInitialHash = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                    0xa54ff53a5f1d36f1, 0x510e527fade682d1, 0x9b05688c2b3e6c1f,
                                    0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
// The order in which each round takes the block's words, one hexadecimal digit for each.
constexpr uint64_t kWordOrders[] = {0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194,
                                    0x7931dcbe265a40f8, 0x905724afe1bc683d, 0x2c6a0b834d75fe19,
                                    0xc51fed4a0763928b, 0xdb7ec13950f4862a, 0x6fe9b308c2d714a5,
                                    0xa2847615fb9e3cd0};

uint64_t RotateRight(uint64_t word, int bits) { return word >> bits | word << (64 - bits); }

void Compress(HashState& state, const char* block, uint64_t bytes_so_far, bool is_last) {
  uint64_t words[16], v[16];
  std::memcpy(words, block, kHashBlock);
  for (int i = 0; i < 8; ++i) v[i] = state[i], v[i + 8] = kInitialHash[i];
  v[12] ^= bytes_so_far;
  if (is_last) v[14] = ~v[14];
  // Unrolling makes every index a constant, which keeps `v` in registers.
#pragma GCC unroll 12
  for (int round = 0; round < 12; ++round) {
#pragma GCC unroll 16
    for (int step = 0; step < 16; ++step) {
      // The first eight steps mix the columns of a 4 by 4 matrix, and the others its diagonals.
      const int column = step / 2 % 4, slant = step / 8;
      uint64_t &a = v[column], &b = v[4 + (column + slant) % 4];
      uint64_t &c = v[8 + (column + 2 * slant) % 4], &d = v[12 + (column + 3 * slant) % 4];
      a += b + le64toh(words[kWordOrders[round % 10] >> (60 - 4 * step) & 15]);
      d = RotateRight(d ^ a, step % 2 ? 16 : 32);
      c += d;
      b = RotateRight(b ^ c, step % 2 ? 63 : 24);
    }
  }
  for (int i = 0; i < 8; ++i) state[i] ^= v[i] ^ v[i + 8];
}

}  // namespace

std::string Digest(std::string_view data) {
  HashState state = kInitialHash;
  state[0] ^= 0x01010000 | kDigestBytes;
  const size_t size = data.size();
  for (; data.size() > kHashBlock; data.remove_prefix(kHashBlock)) {
    Compress(state, data.data(), size - data.size() + kHashBlock, false);
  }
  char last[kHashBlock] = {};
  data.copy(last, data.size());
  Compress(state, last, size, true);

  std::string text;
  for (size_t i = 0; i < kDigestBytes; ++i) {
    const unsigned char byte = state[i / 8] >> 8 * (i % 8);
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text;
}

}  // namespace xlaplug::layer
