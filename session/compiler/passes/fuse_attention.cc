// Joins two batched products and the softmax between them, with the transposes around. See ops/fused/attention.cc.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

bool IsBatchedProduct(const Node& node) {
  const int rank = node.outputs.empty() ? 0 : node.outputs[0].shape.rank();
  const auto fits = [&](Output input) { return input.dtype() == DType::kFloat && input.shape().rank() == rank; };
  return node.Computes("BatchMatMulV2") && rank >= 3 && node.outputs[0].dtype == DType::kFloat &&
         std::ranges::all_of(node.inputs, fits);
}

Dims Unmoved(int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

struct Scaling {
  Output input;
  float factor;
};

// x * c, c * x and x / c scale x, for a constant scalar c; c / x does not.
std::optional<Scaling> AsScaling(const Node& node) {
  if (node.op != "Mul" && node.op != "RealDiv") return {};
  const auto number = [&](int i) -> std::optional<float> {
    const Tensor* value = BareConstant(node.inputs[i]);
    if (!value || value->rank() != 0 || value->dtype() != DType::kFloat) return {};
    return value->scalar<float>();
  };
  if (node.op == "Mul" && number(0)) return Scaling{node.inputs[1], *number(0)};
  if (!number(1)) return {};
  return Scaling{node.inputs[0], node.op == "Mul" ? *number(1) : 1 / *number(1)};
}

Output Unscaled(const Node& node) {
  const std::optional<Scaling> scaling = AsScaling(node);
  return scaling ? scaling->input : node.output();
}

// Gathers the nodes that one _Attention would stand for, from its result upwards.
class Match {
 public:
  Match(const Fusibility& fusibility, const Node& last) : fusibility_(fusibility), last_(last) {}

  bool Find(const Node& mixing) {
    if (&mixing != &last_) absorbed_.push_back(&mixing);
    const Node* softmax = Take(mixing.inputs[0]);
    if (!softmax || softmax->op != "Softmax" || mixing.attrs.Get<bool>("adj_x")) return false;
    const Node* node = Take(softmax->inputs[0]);
    if (node && node->Computes("Add")) {
      const int scores = IsBatchedProduct(NodeOf(Unscaled(NodeOf(node->inputs[0])))) ? 0 : 1;
      mask_ = node->inputs[1 - scores];
      if (!mask_.shape().has_rank()) return false;
      node = Take(node->inputs[scores]);
    }
    if (const std::optional<Scaling> scaling = node ? AsScaling(*node) : std::nullopt) {
      scale_ = scaling->factor;
      node = Take(scaling->input);
    }
    if (!node || !IsBatchedProduct(*node) || node->op != mixing.op || !std::isnormal(scale_) ||
        node->outputs[0].shape.rank() != mixing.outputs[0].shape.rank()) {
      return false;
    }
    attrs_ = {{"scale", scale_}, {"broadcasts", mixing.op != "BatchMatMul"}};
    AddOperand("q_order", node->inputs[0], node->attrs.Get<bool>("adj_x"));
    AddOperand("k_order", node->inputs[1], node->attrs.Get<bool>("adj_y"));
    AddOperand("v_order", mixing.inputs[1], mixing.attrs.Get<bool>("adj_y"));
    if (mask_) inputs_.push_back(mask_);
    return true;
  }

  void Commit(Node& node, const Dims& order) {
    for (const Node* absorbed : absorbed_) InheritControlInputs(node, *absorbed);
    PlanGraph::Rewrite(node, "_Attention", inputs_, attrs_.Set("order", order));
  }

 private:
  const Node* Take(Output tensor) {
    return fusibility_.CanAbsorb(tensor, last_) ? absorbed_.emplace_back(&NodeOf(tensor)) : nullptr;
  }

  void AddOperand(std::string_view name, Output tensor, bool adjoint) {
    const Node& source = NodeOf(tensor);
    Dims order = Unmoved(tensor.shape().rank());
    if (IsPermutation(source) && fusibility_.CanDelay(source, last_)) {
      order = *BareInts(absorbed_.emplace_back(&source)->inputs[1]);
      tensor = source.inputs[0];
    }
    if (adjoint) std::swap(order.back(), order[order.size() - 2]);
    inputs_.push_back(tensor);
    attrs_.Set(name, order);
  }

  const Fusibility& fusibility_;
  const Node& last_;
  std::vector<const Node*> absorbed_;
  std::vector<Output> inputs_;
  Attrs attrs_;
  Output mask_;
  float scale_ = 1;
};

}  // namespace

void FuseAttention(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (!IsBatchedProduct(node) || !IsOnCpu(node)) return;
    const int rank = node.outputs[0].shape.rank();
    Node* after = fusibility.consumers().Only(node.output());
    const bool transposed = after && IsPermutation(*after) && BareInts(after->inputs[1])->back() == rank - 1 &&
                            fusibility.CanDelay(node, *after);
    Node& last = transposed ? *after : node;
    if (Match match(fusibility, last); match.Find(node)) {
      last.name = node.name;
      match.Commit(last, transposed ? *BareInts(last.inputs[1]) : Unmoved(rank));
    }
  });
}

}  // namespace sluice::internal
