#include "sluice/nn.h"
#include "sluice/ops.h"
#include "train/sizes.h"

namespace sluice::nn {

using internal::AsRows;
using internal::RowsLike;

Output SparseCrossEntropy(const Scope& scope, const Input& logits, const Input& labels) {
  const Scope s = scope.Nested("cross_entropy");
  const Output scores = s.Resolve(logits);
  return RowsLike(s, ops::SparseSoftmaxCrossEntropyWithLogits(s, AsRows(s, scores), ops::Reshape(s, labels, Dims{-1})),
                  scores);
}

Output CrossEntropy(const Scope& scope, const Input& logits, const Input& labels) {
  const Scope s = scope.Nested("cross_entropy");
  const Output scores = s.Resolve(logits), wanted = s.Resolve(labels, scores.dtype());
  return RowsLike(s, ops::SoftmaxCrossEntropyWithLogits(s, AsRows(s, scores), AsRows(s, wanted)), scores);
}

Output SigmoidCrossEntropy(const Scope& scope, const Input& logits, const Input& labels) {
  const Scope s = scope.Nested("sigmoid_cross_entropy");
  const Output x = s.Resolve(logits), z = s.Resolve(labels, x.dtype());
  return z * ops::Softplus(s, -x) + (1 - z) * ops::Softplus(s, x);
}

Output SquaredError(const Scope& s, const Input& predicted, const Input& actual) {
  return ops::SquaredDifference(s, predicted, actual);
}

Output AbsoluteError(const Scope& s, const Input& predicted, const Input& actual) {
  return ops::Abs(s, ops::Sub(s.Unnamed(), predicted, actual));
}

Output HuberLoss(const Scope& scope, const Input& predicted, const Input& actual, double delta) {
  const Scope s = scope.Nested("huber_loss");
  const Output error = AbsoluteError(s, predicted, actual), quadratic = ops::Minimum(s, error, delta);
  return 0.5 * ops::Square(s, quadratic) + delta * (error - quadratic);
}

}  // namespace sluice::nn
