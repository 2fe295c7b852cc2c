// Checking that the ranks are about to do the same job. Every rank must make each of these calls, and all throw alike.
#pragma once

#include <string>
#include <vector>

#include "sluice/graph.h"

namespace sluice::internal {

struct Fact {
  std::string subject, value;  // Such as "--batch" and "100".
};

// Throws kInvalidArgument, naming the first fact that differs from rank 0's. `topic` is a plural, such as "options".
void CheckRanksAgree(const std::string& topic, const std::vector<Fact>& facts);
void CheckRanksHaveSameGraph(const Graph& graph);

// A short text that stands for a tensor: its type, its shape, and its value or a digest of that.
std::string Fingerprint(const Tensor& tensor);

// Examples [begin, end) of a batch.
struct Portion {
  int64_t size() const { return end - begin; }

  int64_t begin = 0, end = 0;
};
// The earlier ranks take what is left over, and the last may have nothing.
Portion PortionOf(int64_t examples, int rank, int ranks);

}  // namespace sluice::internal
