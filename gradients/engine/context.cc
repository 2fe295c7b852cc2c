#include "gradients/engine/like.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice {

Output Gradient::ToDense(const Scope& s) const {
  if (!is_sparse()) return values;
  return ops::UnsortedSegmentSum(s, values, indices, ops::Gather(s.Unnamed(), dense_shape, 0));
}

GradientContext::GradientContext(Scope scope, std::string_view pass, Operation op, Operation as,
                                 std::vector<Gradient> upstream, std::vector<bool> needed)
    : scope_(std::move(scope)),
      pass_(pass),
      op_(op),
      as_(as),
      upstream_(std::move(upstream)),
      results_(op.num_inputs()),
      needed_(std::move(needed)) {}

Output GradientContext::ShapeOf(Output tensor) const { return internal::ShapeOf(scope_, tensor); }
Output GradientContext::ZerosLike(Output tensor) const { return internal::ZerosLike(scope_, tensor); }

Output GradientContext::upstream(int i) {
  upstream_[i] = upstream_[i] ? upstream_[i].ToDense(scope_) : ZerosLike(output(i));
  return upstream_[i].values;
}

}  // namespace sluice
