#include "ops/common/results.h"
#include "sluice/ops/array.h"
#include "sluice/ops/sequence.h"

namespace sluice::ops {

using internal::Results;

Output CTCLoss(const Scope& s, const Input& logits, const SparseTensor& labels, const Input& lengths) {
  return s.Apply("CTCLoss", {logits, labels.indices, labels.values, lengths});
}
SparseTensor CTCGreedyDecoder(const Scope& s, const Input& logits, const Input& lengths) {
  return Results<SparseTensor>(s.Add("CTCGreedyDecoder", {logits, lengths}, {{"merge_repeated", true}}));
}
SparseTensor CTCBeamSearchDecoder(const Scope& s, const Input& logits, const Input& lengths, int64_t width) {
  return Results<SparseTensor>(s.Add("CTCBeamSearchDecoder", {logits, lengths},
                                     {{"beam_width", width}, {"top_paths", 1}, {"merge_repeated", false}}));
}
Output EditDistance(const Scope& s, const SparseTensor& guess, const SparseTensor& truth, bool normalize) {
  return s.Apply("EditDistance", {guess.indices, guess.values, guess.shape, truth.indices, truth.values, truth.shape},
                 {{"normalize", normalize}});
}
LSTMResult BlockLSTM(const Scope& s, const Input& steps, const Input& x, const Input& first_cell,
                     const Input& first_output, const Input& weights, const Input& bias) {
  const Scope inner = s.Unnamed();
  const Output peepholes = Zeros(inner, Slice(inner, Shape(inner, first_cell), {1}, {1}), x.dtype());
  const Operation op =
      s.Add("BlockLSTMV2", {steps, x, first_cell, first_output, weights, peepholes, peepholes, peepholes, bias});
  return {op.output(1), op.output(6)};
}

}  // namespace sluice::ops
