// The string hashes whose values TensorFlow's models depend on.
#pragma once

#include <cstdint>
#include <string_view>

namespace sluice::internal {

// FarmHash's Fingerprint64.
uint64_t Fingerprint(std::string_view bytes);
uint64_t CombineFingerprints(uint64_t a, uint64_t b);
// MurmurHash64A, with TensorFlow's seed.
uint64_t MurmurHash(std::string_view bytes);
// SipHash-2-4 (Aumasson and Bernstein).
uint64_t SipHash(uint64_t key0, uint64_t key1, std::string_view bytes);

}  // namespace sluice::internal
