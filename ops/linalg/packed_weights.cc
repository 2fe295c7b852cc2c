#include "ops/linalg/packed_weights.h"

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "core/stored_weights.h"
#include "graph/schema/run_context.h"
#include "kernels/gemm/gemm.h"

namespace sluice::internal {
namespace {

struct Packing {
  // Keeps a constant's address from being reused while that names the packing. A variable's value is named by its
  // version too, and holding it would make the next write copy it.
  Tensor source;
  Tensor packed;
};

// The packings that some plan still holds.
class Packings {
 public:
  using Pointer = std::shared_ptr<const Packing>;

  Pointer Get(const Tensor& source, uint64_t version, PackedForm form, FunctionRef<Pointer()> make) {
    const Dims& dims = source.shape().dims();
    const Key key{source.data(), source.dtype(), version, form.key(), PanelWidth(), {dims.begin(), dims.end()}};
    if (Pointer found = Find(key)) return found;
    Pointer made = make();
    const std::lock_guard guard(mutex_);
    if (table_.size() >= sweep_at_) {
      std::erase_if(table_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * table_.size() + 16;
    }
    table_[key] = made;
    return made;
  }

 private:
  using Key = std::tuple<const void*, DType, uint64_t, uint64_t, int64_t, std::vector<int64_t>>;

  Pointer Find(const Key& key) {
    const std::lock_guard guard(mutex_);
    const auto found = table_.find(key);
    return found == table_.end() ? nullptr : found->second.lock();
  }

  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Packing>> table_;
  size_t sweep_at_ = 0;
};

using Pack = FunctionRef<Tensor(const Tensor& weights)>;
using Unpack = std::function<void(const float* packed, float* plain)>;

// With `unpack`, the packing takes the place of a variable's plain value.
Packings::Pointer MakePacking(const Tensor& source, bool holds_source, Pack pack, const Unpack& unpack) {
  const auto make = [&] {
    Tensor packed = pack(source);
    return std::make_shared<const Packing>(Packing{holds_source ? source : Tensor(), std::move(packed)});
  };
  const std::shared_ptr<StoredWeights> stored = unpack ? StoredWeights::Behind(source) : nullptr;
  if (!stored) return make();
  Packings::Pointer packing;
  stored->Replace([&]() -> StoredWeights::Unpack {
    packing = make();
    return [packing, unpack](float* plain) { unpack(packing->packed.values<float>().data(), plain); };
  });
  return packing;
}

const void* SharedPacking(PrepareContext& p, int i, PackedForm form, Pack pack, const Unpack& unpack) {
  const auto* packing = p.Packed(i, form.key(), [&] {
    // A few values may lie inside the Tensor object, whose address says nothing about them.
    constexpr size_t kLeastShared = 1024;
    const Tensor& source = unpack ? p.OnlyPacked(i) : *p.value(i);
    const std::optional<uint64_t> version = p.run().packing_version;
    if (!version || source.byte_size() < kLeastShared) return MakePacking(source, false, pack, unpack);
    static Packings* const packings = new Packings;  // Never destroyed, since sessions may still run at exit.
    return packings->Get(source, *version, form, [&] { return MakePacking(source, version == 0, pack, unpack); });
  });
  if (!packing) return nullptr;
  if (unpack) p.OnlyPacked(i);
  return (*packing)->packed.data();
}

}  // namespace

template <typename T>
const T* PackedWeights(PrepareContext& p, int i, PackedForm form,
                       std::type_identity_t<FunctionRef<Tensor(const T* weights)>> pack) {
  const auto pack_tensor = [&](const Tensor& weights) {
    return pack(weights.Cast(kDTypeOf<T>).template values<T>().data());
  };
  return static_cast<const T*>(SharedPacking(p, i, form, pack_tensor, nullptr));
}

template <typename T>
const T* PackedMatrix(PrepareContext& p, int i, MatrixViewOf<T> layout) {
  // A single row or column is contiguous either way, so the form tells its length too.
  const uint64_t variant = 2 * layout.cols.size() + layout.cols.contiguous();
  const auto pack = [&](const Tensor& weights) {
    // What goes when a loop ends is the run's own.
    Allocator& allocator = p.run().packing_version ? HeapAllocator() : *p.run().allocator;
    Tensor panels =
        TensorAccess::Allocate(allocator, kDTypeOf<T>, {PackedSize<T>(layout.rows.size(), layout.cols.size())});
    const Tensor wide = weights.Cast(kDTypeOf<T>);
    PackMatrix<T>({wide.values<T>().data(), layout.rows, layout.cols}, panels.mutable_values<T>().data(), p.pool());
    return panels;
  };
  const Unpack unpack = [layout, width = PanelWidth(), lanes = PackedSize(1, 1)](const float* packed, float* plain) {
    UnpackMatrix({packed, width, lanes}, layout.rows, layout.cols, plain);
  };
  const bool can_unpack = p.input_type(i) == DType::kFloat;
  return static_cast<const T*>(
      SharedPacking(p, i, {PackedForm::kMatrix, variant}, pack, can_unpack ? unpack : nullptr));
}

template const float* PackedWeights<float>(PrepareContext&, int, PackedForm, FunctionRef<Tensor(const float*)>);
template const double* PackedWeights<double>(PrepareContext&, int, PackedForm, FunctionRef<Tensor(const double*)>);
template const float* PackedMatrix(PrepareContext&, int, MatrixViewOf<float>);
template const double* PackedMatrix(PrepareContext&, int, MatrixViewOf<double>);

}  // namespace sluice::internal
