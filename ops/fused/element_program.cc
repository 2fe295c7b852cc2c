// _ElementProgram: element-wise ops and reductions in one pass over memory, a cache-sized tile at a time. See
// program_steps.h for its attributes.
//
// _UpdateByProgram is one whose last input is a variable, which only its last step reads, and whose result replaces it.
#include <algorithm>
#include <bitset>

#include "core/variable.h"
#include "graph/schema/run_context.h"
#include "ops/fused/fused.h"
#include "ops/fused/tiled_program.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void ProgramShape(ShapeContext& c) {
  std::vector<PartialShape> shapes;
  for (int i = 0; i < c.num_inputs(); ++i) shapes.push_back(c.input(i));
  InferSteps(c.attrs(), ReadSteps(c.attrs()), shapes);
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, shapes[c.attr<Dims>("results")[i]]);
}

// A program for the usual runs, and one for those that check each step's numbers.
class Programs {
 public:
  explicit Programs(PrepareContext& p)
      : steps_(ReadSteps(p.attrs())), parts_(ReadParts(p.attrs())), results_(p.attr<Dims>("results")) {
    for (int i = 0; i < p.num_inputs(); ++i) shapes_.emplace_back(p.input_shape(i));
    InferSteps(p.attrs(), steps_, shapes_);
    if (p.num_outputs() > 0) return;
    shapes_[p.num_inputs() - 1] = shapes_.back();
    results_ = {std::ssize(shapes_) - 1};
  }

  Shape last_shape() const { return shapes_.back().ToShape(); }

  TiledProgram& For(const KernelContext& k) {
    const bool checks = k.run().check_numerics;
    std::optional<TiledProgram>& program = checks ? checking_ : usual_;
    return program ? *program : program.emplace(steps_, shapes_, parts_, results_, checks);
  }

 private:
  std::vector<ProgramStep> steps_;
  std::vector<InputPart> parts_;
  Dims results_;
  std::vector<PartialShape> shapes_;
  std::optional<TiledProgram> usual_, checking_;
};

Kernel::Run PrepareProgram(PrepareContext& p) {
  if (p.num_outputs() == 0) throw InvalidArgument("it has no results");
  return [programs = Programs(p)](KernelContext& k) mutable {
    TiledProgram::Addresses data = TiledProgram::InputsOf(k);
    programs.For(k).Run(k, data);
  };
}

void Update(KernelContext& k, TiledProgram& program, DType dtype, const Shape& shape) {
  const int last = k.num_inputs() - 1;
  VariableState& variable = k.resource<VariableState>(last);
  const std::lock_guard guard(variable.mutex());
  TiledProgram::Addresses data = TiledProgram::InputsOf(k);
  std::bitset<kMostProgramValues> is_variable;
  is_variable.set(last);
  {
    const Tensor old = variable.Read();
    if (old.dtype() != dtype || old.shape() != shape) {
      throw InvalidArgument(variable.Describe(), " is ", old.dtype(), old.shape(), ", but the value is ", dtype, shape);
    }
    // While an input holds the variable's value, a write would have to copy it.
    for (int i = 0; i < last && !k.run().check_numerics; ++i)
      is_variable[i] = data[i] == old.data() && k.input(i).shape() == shape && k.ReleaseInput(i);
  }
  void* value = variable.MutableValue().mutable_data();
  for (int i = 0; i <= last; ++i) {
    if (is_variable[i]) data[i] = static_cast<char*>(value);
  }
  if (shape.size() > 0) program.Run(k, data, value);
}

Kernel::Run PrepareUpdate(PrepareContext& p) {
  for (const std::string_view list : {"results", "reductions", "parts"}) {
    if (!p.attr<Dims>(list).empty()) throw InvalidArgument("it can have no ", list);
  }
  return [programs = Programs(p), dtype = p.attr<DType>("T")](KernelContext& k) mutable {
    Update(k, programs.For(k), dtype, programs.last_shape());
  };
}

OpBuilder DefineProgram(OpRegistry& registry, std::string_view op) {
  return registry.Define(op)
      .Is(Trait::kPlanOnly)
      .Input("inputs: Tin")
      .Attr("Tin: list({float, double, bool, uint8, int32}) >= 1")
      .Attr("Tout: list({float, double, bool}) >= 0")
      .Attr("casts: list({float, double}) >= 0 = []")
      .Attr("ops: list(string)")
      .Attr("names: list(string)")
      .Attr("operands: list(int)")
      .Attr("alphas: list(float)")
      .Attr("reductions: list(int)")
      .Attr("parts: list(int)")
      .Attr("results: list(int)")
      .Shape(ProgramShape);
}

}  // namespace

void RegisterElementProgram(OpRegistry& registry) {
  DefineProgram(registry, "_ElementProgram").Output("outputs: Tout").Cpu(PrepareProgram);
  DefineProgram(registry, "_UpdateByProgram")
      .Input("variable: resource")
      .Attr("T: {float, double} = float")
      .Cpu(PrepareUpdate)
      .WritesVariables();
}

}  // namespace sluice::internal
