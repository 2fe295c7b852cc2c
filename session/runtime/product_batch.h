// The products that one node of a loop owes for a block of iterations.
#pragma once

#include "graph/schema/call.h"

namespace sluice::internal {

class ProductBatch {
 public:
  // Sets aside the operands of `call`, a MatMul that may have an epilogue. Returns their bytes.
  int64_t Add(const Call& call, const Tensor* slots, int iteration);
  int64_t rows() const { return rows_; }
  int64_t bytes() const { return bytes_; }

  // Puts each iteration's product at its index in `results`. `multiply` takes the node's inputs in its first slots, and
  // gives the output in the next.
  void Finish(const RunContext& run, std::vector<Tensor>& results, FunctionRef<void(Tensor* slots)> multiply);
  void Clear();

 private:
  struct Term {
    int iteration;
    Tensor left, addend;
  };

  bool TermsStack() const;
  Tensor Stacked(const RunContext& run, Tensor Term::* part) const;

  std::vector<Term> terms_;
  std::vector<Tensor> slots_;  // Between runs, all empty.
  int64_t rows_ = 0, bytes_ = 0;
};

}  // namespace sluice::internal
