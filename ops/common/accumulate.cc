#include "ops/common/accumulate.h"

#include "core/device.h"
#include "ops/math/loops.h"

namespace sluice::internal {
namespace {

// One for each DType, found once, since variables are updated in every step.
class Updater {
 public:
  explicit Updater(std::string_view op) : subtracts_(op == "Sub") {
    for (size_t type = 0; type < functions_.size(); ++type) {
      functions_[type] = ElementFunction::Find(op, static_cast<DType>(type));
    }
  }

  void operator()(Tensor& total, const Tensor& term, ThreadPool& pool) const {
    if (total.dtype() != term.dtype() || total.size() != term.size()) {
      throw InvalidArgument("can't combine ", total.dtype(), total.shape(), " with ", term.dtype(), term.shape());
    }
    Device* const device = TensorAccess::device(total);
    if (TensorAccess::device(term) != device) return (*this)(total, CopyTo(device, term, "a term of a sum"), pool);
    if (device) return device->Accumulate(total, term, subtracts_);
    const auto type = static_cast<size_t>(total.dtype());
    if (type >= functions_.size() || !functions_[type]) throw Unimplemented("can't sum tensors of ", total.dtype());
    const ElementFunction& f = *functions_[type];
    const int64_t size = total.size(), block = ElementFunction::kBlock, width = SizeOf(total.dtype());
    pool.ParallelFor((size + block - 1) / block, f.block_cycles(), [&](int64_t begin, int64_t end) {
      char* at = static_cast<char*>(total.mutable_data()) + begin * block * width;
      f(at, static_cast<const char*>(term.data()) + begin * block * width, at,
        std::min(size, end * block) - begin * block);
    });
  }

 private:
  bool subtracts_;
  std::array<std::optional<ElementFunction>, static_cast<size_t>(DType::kUInt64) + 1> functions_;
};

}  // namespace

void AddTo(Tensor& total, const Tensor& term, ThreadPool& pool) {
  static const Updater add("Add");
  add(total, term, pool);
}

void SubtractFrom(Tensor& total, const Tensor& term, ThreadPool& pool) {
  static const Updater subtract("Sub");
  subtract(total, term, pool);
}

}  // namespace sluice::internal
