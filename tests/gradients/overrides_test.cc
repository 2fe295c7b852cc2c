// Gradients are those that a graph's author defined.
#include <fstream>

#include "sluice/gradients.h"
#include "sluice/model.h"
#include "sluice/ops/math.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using ops::Outputs;

class OverrideTest : public ::testing::Test {
 protected:
  Output As(std::string_view rule, std::string_view op, const InputList& inputs) const {
    return s.WithName("special").Apply(op, inputs, {{"_gradient_op_type", std::string(rule)}});
  }
  float Slope(Output y, float at) const {
    return Evaluate(Gradients(s, {y}, {x})[0], {{x, Tensor::Scalar(at)}}).scalar<float>();
  }

  Scope s;
  Output x = ops::Placeholder(s, DType::kFloat, {});
};

TEST_F(OverrideTest, ANodeBorrowsAnotherOpsGradient) {
  EXPECT_EQ(Slope(As("Identity", "Round", {x * 3}), 0.4F), 3);
  EXPECT_EQ(Slope(As("Neg", "Identity", {x}), 1), -1);
  EXPECT_EQ(Slope(As("Add", "Mul", {x, 5.0F}), 1), 1);
  EXPECT_EQ(Slope(As("StopGradient", "Square", {x}) + x, 4), 1);
  EXPECT_EQ(Slope(As("Relu", "Relu6", {x}), 9), 1);
  EXPECT_FLOAT_EQ(Slope(As("LeakyRelu", "Relu", {x}), -1), 0.2F);
}

TEST_F(OverrideTest, ARuleThatDoesNotFitIsRefused) {
  EXPECT_THAT([&] { Slope(As("Mul", "Round", {x}), 1); },
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("'special'"), HasSubstr("Mul"))));
}

TEST_F(OverrideTest, ARuleFromPythonIsRefusedUntilItIsRegistered) {
  const Output y = As("FlipGradient7", "Identity", {x});
  EXPECT_THAT([&] { Slope(y, 1); },
              ThrowsError(Code::kNotFound, AllOf(HasSubstr("'special'"), HasSubstr("FlipGradient7"))));
  const float factor = -2;
  GradientRegistry::Global().Add(
      "FlipGradient7", [factor](GradientContext& g) { g.set(0, ops::Mul(g.scope(), g.upstream(0), factor)); });
  EXPECT_EQ(Slope(y, 1), -2);
}

TEST_F(OverrideTest, ARuleOffThePathIsNotAskedFor) {
  EXPECT_EQ(Slope(ops::StopGradient(s, As("OnlyInPython", "Identity", {x})) * x, 3), 3);
}

TEST_F(OverrideTest, ALoopThatChangesAReferenceWhichItsGradientNeedsIsRefused) {
  const Variable v = ops::Variable(s.WithName("scale"), 2.0F, {.resource = false});
  const auto body = [&](const Scope& in, const Outputs& values) -> Outputs {
    const Output product = ops::Mul(in, values[1], v);
    return {ops::Add(in.After({ops::AssignAdd(in.After({product}), v, 1.0F)}), values[0], 1), product};
  };
  const Output y = ops::While(s, {0, x}, [](const Scope&, const Outputs& values) { return values[0] < 3; }, body)[1];
  EXPECT_THAT([&] { Slope(y, 1); },
              ThrowsError(Code::kUnimplemented, AllOf(HasSubstr("'scale'"), HasSubstr("resource variable"))));
}

// f(x) = round(x), with the gradient dy * sin(x) * k. The graph calls f twice, and only the gradient reads sin(x) and
// k.
constexpr std::string_view kSavedGradient = R"(
graph_def {
  node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
  node { name: 'k' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } }
         attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 10 } } } }
  node { name: 'once' op: 'f' input: 'x' }
  node { name: 'twice' op: 'f' input: 'once' }
  library {
    function {
      signature { name: 'f' input_arg { name: 'x' type: DT_FLOAT } output_arg { name: 'y' type: DT_FLOAT } }
      node_def { name: 'round' op: 'Round' input: 'x' }
      node_def { name: 'mark' op: 'IdentityN' input: 'round:y:0' input: 'x'
                 attr { key: '_gradient_op_type' value { s: 'CustomGradient-1' } } }
      node_def { name: 'sin' op: 'Sin' input: 'x' }
      ret { key: 'y' value: 'mark:output:0' }
    }
    function {
      signature { name: 'g' input_arg { name: 'dy' type: DT_FLOAT } input_arg { name: 'unused' type: DT_FLOAT }
                  input_arg { name: 'sin' type: DT_FLOAT } input_arg { name: 'k' type: DT_FLOAT }
                  output_arg { name: 'dx' type: DT_FLOAT } }
      node_def { name: 'a' op: 'Mul' input: 'dy' input: 'sin' }
      node_def { name: 'b' op: 'Mul' input: 'a:z:0' input: 'k' }
      ret { key: 'dx' value: 'b:z:0' }
    }
    registered_gradients { gradient_func: 'g' registered_op_type: 'CustomGradient-1' }
  }
}
object_graph_def {
  nodes { }
  nodes { captured_tensor { name: 'sin:0' concrete_function: 'f' } }
  nodes { constant { operation: 'k' } }
  concrete_functions {
    key: 'g'
    value { bound_inputs: [1, 2]
            output_signature { list_value { values { none_value { } } values { tensor_spec_value { dtype: DT_FLOAT } } } } }
  }
})";

TEST(SavedGradientTest, EachCallUsesItsOwnCaptures) {
  const ScratchFolder folder;
  std::ofstream(folder / "saved_model.pbtxt")
      << "meta_graphs { meta_info_def { tags: 'serve' }" << kSavedGradient << "}";
  const Model model = Model::Load(folder.path());
  const auto slope = [](const std::shared_ptr<Graph>& graph) {
    const Output x = graph->output("x");
    return Evaluate(Gradients(Scope(graph), {graph->output("twice")}, {x})[0], {{x, Tensor::Scalar(1.25F)}})
        .scalar<float>();
  };
  // A bare GraphDef doesn't say what the rule captures.
  const std::shared_ptr<Graph> bare = Graph::FromGraphDef(model.graph()->ToGraphDef());
  EXPECT_THAT([&] { slope(bare); }, ThrowsError(Code::kNotFound, HasSubstr("twice/mark")));
  EXPECT_FLOAT_EQ(slope(model.graph()), 100 * std::sin(1.25F) * std::sin(1.0F));
  model.Export(folder / "copy/m.pb");
  EXPECT_FLOAT_EQ(slope(Model::Load(folder / "copy/m.pb").graph()), 100 * std::sin(1.25F) * std::sin(1.0F));
}

// f(x) = round(x), with the gradient -dy. The node "straight" calls it with a rule of its own.
constexpr std::string_view kReversal = R"(
meta_graphs {
  meta_info_def { tags: 'serve' }
  graph_def {
    node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
    node { name: 'reversed' op: 'f' input: 'x' }
    node { name: 'straight' op: 'f' input: 'x' attr { key: '_gradient_op_type' value { s: 'Identity' } } }
    node { name: 'stopped' op: 'f' input: 'x' attr { key: '_gradient_op_type' value { s: 'StopGradient' } } }
    library {
      function {
        signature { name: 'f' input_arg { name: 'x' type: DT_FLOAT } output_arg { name: 'y' type: DT_FLOAT } }
        node_def { name: 'round' op: 'Round' input: 'x' }
        node_def { name: 'mark' op: 'IdentityN' input: 'round:y:0' input: 'x'
                   attr { key: '_gradient_op_type' value { s: 'CustomGradient-2' } } }
        ret { key: 'y' value: 'mark:output:0' }
      }
      function {
        signature { name: 'g' input_arg { name: 'dy' type: DT_FLOAT } input_arg { name: 'unused' type: DT_FLOAT }
                    output_arg { name: 'dx' type: DT_FLOAT } }
        node_def { name: 'minus' op: 'Neg' input: 'dy' }
        ret { key: 'dx' value: 'minus:y:0' }
      }
      registered_gradients { gradient_func: 'g' registered_op_type: 'CustomGradient-2' }
    }
  }
  object_graph_def {
    concrete_functions {
      key: 'g'
      value { output_signature { list_value { values { none_value { } } values { tensor_spec_value { } } } } }
    }
  }
})";

TEST(SavedGradientTest, ACallsOwnRuleComesFirstAndEachSurvivesPruning) {
  const ScratchFolder folder;
  std::ofstream(folder / "saved_model.pbtxt") << kReversal;
  const Model model = Model::Load(folder.path());
  for (const auto& [name, wanted] : {std::pair{"reversed", -1.0F}, {"straight", 1.0F}, {"stopped", 0.0F}}) {
    model.Export(folder / "pruned/m.pb", {.outputs = {model.graph()->output(name)}});
    for (const auto& graph : {model.graph(), Model::Load(folder / "pruned/m.pb").graph()}) {
      const Output x = graph->output("x"), slope = Gradients(Scope(graph), {graph->output(name)}, {x})[0];
      EXPECT_EQ(Evaluate(slope, {{x, Tensor::Scalar(1.25F)}}).scalar<float>(), wanted) << name;
    }
  }
}

}  // namespace
}  // namespace sluice
