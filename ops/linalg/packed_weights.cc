#include "ops/linalg/packed_weights.h"

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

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
  std::shared_ptr<const Packing> Get(const Tensor& source, uint64_t version, PackedForm form,
                                     FunctionRef<Tensor()> pack) {
    const Dims& dims = source.shape().dims();
    const Key key{source.data(), version, form.key(), PanelWidth(), {dims.begin(), dims.end()}};
    if (auto found = Find(key)) return found;
    auto made = std::make_shared<const Packing>(Packing{version == 0 ? source : Tensor(), pack()});
    const std::lock_guard guard(mutex_);
    if (table_.size() >= sweep_at_) {
      std::erase_if(table_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * table_.size() + 16;
    }
    table_[key] = made;
    return made;
  }

 private:
  using Key = std::tuple<const void*, uint64_t, uint64_t, int64_t, std::vector<int64_t>>;

  std::shared_ptr<const Packing> Find(const Key& key) {
    const std::lock_guard guard(mutex_);
    const auto found = table_.find(key);
    return found == table_.end() ? nullptr : found->second.lock();
  }

  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const Packing>> table_;
  size_t sweep_at_ = 0;
};

}  // namespace

const float* PackedWeights(PrepareContext& p, int i, PackedForm form, FunctionRef<Tensor(const float*)> pack) {
  const auto* packing = p.Packed(i, form.key(), [&] {
    // A few values may lie inside the Tensor object, whose address says nothing about them.
    constexpr size_t kLeastShared = 1024;
    const Tensor& source = *p.value(i);
    const auto make = [&] { return pack(source.Cast(DType::kFloat).values<float>().data()); };
    const std::optional<uint64_t> version = p.run().packing_version;
    if (!version || source.byte_size() < kLeastShared) return std::make_shared<const Packing>(Packing{{}, make()});
    static Packings* const packings = new Packings;  // Never destroyed, since sessions may still run at exit.
    return packings->Get(source, *version, form, make);
  });
  return packing ? static_cast<const float*>((*packing)->packed.data()) : nullptr;
}

const float* PackedMatrix(PrepareContext& p, int i, MatrixView layout) {
  // A single row or column is contiguous either way, so the form tells its length too.
  const uint64_t variant = 2 * layout.cols.size() + layout.cols.contiguous();
  return PackedWeights(p, i, {PackedForm::kMatrix, variant}, [&](const float* weights) {
    // What goes when a loop ends is the run's own.
    Allocator& allocator = p.run().packing_version ? HeapAllocator() : *p.run().allocator;
    Tensor panels =
        TensorAccess::Allocate(allocator, DType::kFloat, {PackedSize(layout.rows.size(), layout.cols.size())});
    layout.data = weights;
    PackMatrix(layout, panels.mutable_values<float>().data(), p.pool());
    return panels;
  });
}

}  // namespace sluice::internal
