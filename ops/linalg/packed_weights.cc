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
  // Keeps a constant's address from being reused while that names the packing. A variable's value is named by its stamp
  // too, and holding it would make the next write copy it.
  Tensor source;
  Tensor packed;
};

// The packings that some plan still holds.
class Packings {
 public:
  std::shared_ptr<const Packing> Get(const Tensor& source, uint64_t stamp, PackedForm form,
                                     FunctionRef<Tensor()> pack) {
    const Dims& dims = source.shape().dims();
    const Key key{source.data(), stamp, form.key(), PanelWidth(), {dims.begin(), dims.end()}};
    if (auto found = Find(key)) return found;
    auto made = std::make_shared<const Packing>(Packing{stamp == 0 ? source : Tensor(), pack()});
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

const float* PackedWeights(KernelContext& k, int i, PackedForm form, FunctionRef<Tensor()> pack) {
  const auto* packing = k.Packed(i, form.key(), [&] {
    // A few values may lie inside the Tensor object, whose address says nothing about them.
    constexpr size_t kLeastShared = 1024;
    const Tensor& source = k.input(i);
    const std::optional<uint64_t> stamp = k.run().packing_stamp;
    if (!stamp || source.byte_size() < kLeastShared) return std::make_shared<const Packing>(Packing{{}, pack()});
    static Packings* const packings = new Packings;  // Never destroyed, since sessions may still run at exit.
    return packings->Get(source, *stamp, form, pack);
  });
  return packing ? static_cast<const float*>((*packing)->packed.data()) : nullptr;
}

const float* PackedMatrix(KernelContext& k, int i, const MatrixView& matrix) {
  // A single row or column is contiguous either way, so the form tells its length too.
  const uint64_t variant = 2 * matrix.cols.size() + matrix.cols.contiguous();
  return PackedWeights(k, i, {PackedForm::kMatrix, variant}, [&] {
    const Shape shape{PackedSize(matrix.rows.size(), matrix.cols.size())};
    Tensor panels = k.run().packing_stamp ? Tensor(DType::kFloat, shape) : k.Allocate(DType::kFloat, shape);
    PackMatrix(matrix, panels.mutable_values<float>().data(), k.pool());
    return panels;
  });
}

}  // namespace sluice::internal
