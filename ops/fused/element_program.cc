// _ElementProgram: element-wise ops and reductions in one pass over memory, a cache-sized tile at a time. See
// program_steps.h for its attributes.
//
// _UpdateByProgram is one whose last input is a variable, which only its last step reads, and whose result replaces it.
#include <algorithm>
#include <bitset>

#include "core/variable.h"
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

std::vector<PartialShape> AllShapes(PrepareContext& p, const std::vector<ProgramStep>& steps) {
  std::vector<PartialShape> shapes;
  for (int i = 0; i < p.num_inputs(); ++i) shapes.emplace_back(p.input_shape(i));
  InferSteps(p.attrs(), steps, shapes);
  return shapes;
}

Kernel::Run PrepareProgram(PrepareContext& p) {
  const std::vector<ProgramStep> steps = ReadSteps(p.attrs());
  return [program = TiledProgram(steps, AllShapes(p, steps), ReadParts(p.attrs()), p.attr<Dims>("results"))](
             KernelContext& k) mutable {
    TiledProgram::Addresses data = TiledProgram::InputsOf(k);
    program.Run(k, data);
  };
}

void Update(KernelContext& k, TiledProgram& program, const Shape& shape) {
  const int last = k.num_inputs() - 1;
  VariableState& variable = k.resource<VariableState>(last);
  const std::lock_guard guard(variable.mutex());
  TiledProgram::Addresses data = TiledProgram::InputsOf(k);
  std::bitset<kMostProgramValues> is_variable;
  is_variable.set(last);
  {
    const Tensor old = variable.Read();
    if (old.dtype() != DType::kFloat || old.shape() != shape) {
      throw InvalidArgument(variable.Describe(), " is ", old.dtype(), old.shape(), ", but the value is float32", shape);
    }
    // While an input holds the variable's value, a write would have to copy it.
    for (int i = 0; i < last; ++i)
      is_variable[i] = data[i] == old.data() && k.input(i).shape() == shape && k.ReleaseInput(i);
  }
  void* value = variable.MutableValue().mutable_data();
  for (int i = 0; i <= last; ++i) {
    if (is_variable[i]) data[i] = static_cast<char*>(value);
  }
  if (shape.size() > 0) program.Run(k, data, value);
}

Kernel::Run PrepareUpdate(PrepareContext& p) {
  const std::vector<ProgramStep> steps = ReadSteps(p.attrs());
  const int last = p.num_inputs() - 1;
  if (p.input_type(last) != DType::kResource ||
      std::ranges::any_of(steps, [](const ProgramStep& step) { return step.reducing.has_value(); })) {
    throw InvalidArgument("it takes a variable last, and no reductions");
  }
  std::vector<PartialShape> shapes = AllShapes(p, steps);
  shapes[last] = shapes.back();
  return [program = TiledProgram(steps, shapes, {}, {std::ssize(shapes) - 1}),
          shape = shapes.back().ToShape()](KernelContext& k) mutable { Update(k, program, shape); };
}

OpBuilder DefineProgram(OpRegistry& registry, std::string_view op) {
  return registry.Define(op)
      .Is(Trait::kPlanOnly)
      .Input("inputs: Tin")
      .Attr("Tin: list({float, bool, uint8, int32, resource}) >= 1")
      .Attr("Tout: list({float, bool}) >= 0")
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
  DefineProgram(registry, "_UpdateByProgram").Cpu(PrepareUpdate).WritesVariables();
}

}  // namespace sluice::internal
