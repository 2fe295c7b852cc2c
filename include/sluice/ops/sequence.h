// Ops on sequences.
#pragma once

#include "sluice/ops/sparse.h"

namespace sluice::ops {

// The loss of connectionist temporal classification, for each sequence. `logits` is [time, batch, classes], where the
// last class is the blank, and `labels` has a row of int32 classes for each sequence.
Output CTCLoss(const Scope& s, const Input& logits, const SparseTensor& labels, const Input& lengths);
// The likeliest labels of each sequence: of its one likeliest alignment, or over all that a beam of `width` finds.
SparseTensor CTCGreedyDecoder(const Scope& s, const Input& logits, const Input& lengths);
SparseTensor CTCBeamSearchDecoder(const Scope& s, const Input& logits, const Input& lengths, int64_t width = 100);
// The Levenshtein distance between the rows of the two, over the length of `truth` if `normalize`.
Output EditDistance(const Scope& s, const SparseTensor& guess, const SparseTensor& truth, bool normalize = true);

struct LSTMResult {
  Output cells, outputs;  // Each is [time, batch, units].
};

// An LSTM over the first `steps` of `x`, which is [time, batch, inputs], as one node. `weights` is
// [inputs + units, 4 units], for the input gate, the forget gate, the candidate and the output gate.
LSTMResult BlockLSTM(const Scope& s, const Input& steps, const Input& x, const Input& first_cell,
                     const Input& first_output, const Input& weights, const Input& bias);

}  // namespace sluice::ops
