#include "session/compiler/analysis/buffers.h"

#include <algorithm>

namespace sluice::internal {
namespace {

// The graph's own views may turn out to be copies, but those that planning makes never do.
bool HandsOn(const Node& node) {
  const bool is_view =
      node.Computes("Identity") || node.flow == Flow::kSwitch || (node.def->view && node.Is(Trait::kPlanOnly));
  return is_view && !IsBackEdge(node.inputs[0]);
}

bool IsThereAnyway(const Node& node, const TensorInfo& output) {
  return output.is_ref || !IsPlain(output.dtype) || node.op == "Const" || node.op == "_Feed" ||
         node.op == "ReadVariableOp" || EntersInvariant(node);
}

}  // namespace

double NominalBytes(DType dtype, const PartialShape& shape, double open_size) {
  double bytes = IsPlain(dtype) ? static_cast<double>(SizeOf(dtype)) : 0;
  for (const int64_t size : shape.dims()) {
    if (size >= 0) bytes *= static_cast<double>(size);
  }
  return shape.IsFullyKnown() ? bytes : bytes * open_size;
}

Buffers::Buffers(const PlanGraph& graph) : first_tensors_(graph.size()) {
  for (const auto& node : graph.nodes()) {
    first_tensors_[node->id] = static_cast<int>(buffers_.size());
    ignores_first_size_ |= node->Is(Trait::kCollective);
    for (int i = 0; i < std::ssize(node->outputs); ++i) {
      if (HandsOn(*node)) {
        buffers_.push_back(Of(node->inputs[0]));
      } else if (IsThereAnyway(*node, node->outputs[i])) {
        buffers_.push_back(kNone);
      } else {
        buffers_.push_back(size());
        owners_.push_back(node->output(i));
        fetched_.push_back(false);
      }
    }
    if (node->op == "_Fetch" && Of(node->inputs[0]) != kNone) fetched_[Of(node->inputs[0])] = true;
  }
}

double Buffers::Bytes(int buffer, double open_size) const {
  const TensorInfo& info = InfoOf(owners_[buffer]);
  // Integers of open size are nearly always shapes and indices.
  if (IsInteger(info.dtype) && info.shape.rank() <= 1) open_size = 1;
  if (ignores_first_size_ && info.shape.rank() > 0)
    return NominalBytes(info.dtype, info.shape.WithDim(0, -1), open_size);
  return NominalBytes(info.dtype, info.shape, open_size);
}

}  // namespace sluice::internal
