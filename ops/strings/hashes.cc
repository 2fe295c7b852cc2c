#include "ops/strings/hashes.h"

#include <farmhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/strings/parts.h"

namespace sluice::internal {
namespace {

constexpr uint64_t kMurmurFactor = 0xc6a4a7935bd1e995;

uint64_t Mixed(uint64_t x) { return x ^ x >> 47; }

// Removes up to eight bytes, as a little-endian number.
uint64_t TakeWord(std::string_view& bytes) {
  uint64_t word = 0;
  const size_t count = bytes.copy(reinterpret_cast<char*>(&word), sizeof word);
  bytes.remove_prefix(count);
  return word;
}

void ToBuckets(KernelContext& k, FunctionRef<uint64_t(std::string_view)> hash) {
  const uint64_t buckets = k.attr<int64_t>("num_buckets");
  MapStrings<int64_t>(k, 30, [&](std::string_view text) { return hash(text) % buckets; });
}

template <uint64_t (*kHash)(std::string_view)>
void BucketCpu(KernelContext& k) {
  ToBuckets(k, [](std::string_view text) { return kHash(text); });
}

void KeyedBucketCpu(KernelContext& k) {
  const Dims& key = k.attr<Dims>("key");
  if (key.size() != 2) throw InvalidArgument("the key must be two numbers, but is ", key);
  ToBuckets(k, [&](std::string_view text) { return SipHash(key[0], key[1], text); });
}

void FingerprintShape(ShapeContext& c) {
  c.InputOfRank(1, 0);
  c.set_output(0, {c.WithRankAtLeast(c.input(0), 1).dim(0), sizeof(uint64_t)});
}

// Several strings in a row are fingerprinted one by one, and then together.
void FingerprintCpu(KernelContext& k) {
  if (k.input(1).scalar<String>().view() != "farmhash64") throw InvalidArgument("the only method is 'farmhash64'");
  Tensor x = k.input(0);
  const int64_t rows = x.dim(0), width = x.shape().size(1, x.rank());
  const bool are_strings = x.dtype() == DType::kString;
  if (are_strings) {
    x = k.Allocate(DType::kUInt64, x.shape());
    std::ranges::transform(k.input(0).values<String>(), x.mutable_values<uint64_t>().begin(), Fingerprint);
  }
  if (!IsPlain(x.dtype())) throw InvalidArgument("there is no fingerprint of a ", x.dtype());
  auto* out = static_cast<uint64_t*>(k.output(0).mutable_data());
  for (int64_t row = 0; row < rows; ++row) {
    out[row] = are_strings && width == 1 ? x.values<uint64_t>()[row]
                                         : Fingerprint({At(x, row * width), width * SizeOf(x.dtype())});
  }
}

}  // namespace

uint64_t Fingerprint(std::string_view bytes) { return util::Fingerprint64(bytes.data(), bytes.size()); }

uint64_t CombineFingerprints(uint64_t a, uint64_t b) {
  const uint64_t both = (a ^ kMurmurFactor ^ Mixed(b * kMurmurFactor) * kMurmurFactor) * kMurmurFactor;
  return Mixed(Mixed(both) * kMurmurFactor);
}

uint64_t MurmurHash(std::string_view bytes) {
  constexpr uint64_t kSeed = 0xdecafcaffe;
  uint64_t hash = kSeed ^ bytes.size() * kMurmurFactor;
  while (bytes.size() >= 8) hash = (hash ^ Mixed(TakeWord(bytes) * kMurmurFactor) * kMurmurFactor) * kMurmurFactor;
  if (!bytes.empty()) hash = (hash ^ TakeWord(bytes)) * kMurmurFactor;
  return Mixed(Mixed(hash) * kMurmurFactor);
}

uint64_t SipHash(uint64_t key0, uint64_t key1, std::string_view bytes) {
  uint64_t a = key0 ^ 0x736f6d6570736575, b = key1 ^ 0x646f72616e646f6d;
  uint64_t c = key0 ^ 0x6c7967656e657261, d = key1 ^ 0x7465646279746573;
  const auto rounds = [&](int count) {
    const auto stir = [](uint64_t& x, uint64_t& y, int bits) {
      x += y;
      y = std::rotl(y, bits) ^ x;
    };
    for (; count > 0; --count) {
      stir(a, b, 13);
      stir(c, d, 16);
      a = std::rotl(a, 32);
      stir(c, b, 17);
      stir(a, d, 21);
      c = std::rotl(c, 32);
    }
  };
  const auto absorb = [&](uint64_t word) {
    d ^= word;
    rounds(2);
    a ^= word;
  };
  const uint64_t length = bytes.size();
  while (bytes.size() >= 8) absorb(TakeWord(bytes));
  absorb(TakeWord(bytes) | length << 56);
  c ^= 0xff;
  rounds(4);
  return a ^ b ^ c ^ d;
}

void RegisterHashOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, std::string_view input, KernelFn kernel) {
    return Define(registry, op, {input}, {"output: int64"}, {"num_buckets: int >= 1"})
        .Shape(UnchangedShape)
        .Cpu(kernel);
  };
  define("StringToHashBucket", "string_tensor: string", BucketCpu<MurmurHash>);
  define("StringToHashBucketFast", "input: string", BucketCpu<Fingerprint>);
  define("StringToHashBucketStrong", "input: string", KeyedBucketCpu).Attr("key: list(int)");
  Define(registry, "Fingerprint", {"data: T", "method: string"}, {"fingerprint: uint8"}, {"T: type"})
      .Shape(FingerprintShape)
      .Cpu(FingerprintCpu);
}

}  // namespace sluice::internal
