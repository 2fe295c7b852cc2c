// Stacks, which carry the values of a loop's iterations to its gradient.
#include "core/memory_limit.h"
#include "ops/state/run_resource.h"
#include "ops/state/state.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

struct Stack final : Resource {
  Stack(std::string name, DType dtype, int64_t limit) : name(std::move(name)), dtype(dtype), limit(limit) {}
  std::string Describe() const override { return StrCat("stack '", name, "'"); }

  const std::string name;
  const DType dtype;
  const int64_t limit;  // None if negative.
  std::vector<Tensor> items;
  bool closed = false;
};

Stack& OpenStack(const KernelContext& k) {
  Stack& stack = HandleInput<Stack>(k, 0);
  if (stack.closed) throw InvalidArgument(stack.Describe(), " has been closed");
  if (stack.dtype != k.output_type(0)) {
    throw InvalidArgument(stack.Describe(), " holds ", stack.dtype, ", not ", k.output_type(0));
  }
  return stack;
}

void StackCpu(KernelContext& k) {
  const int64_t limit = k.num_inputs() > 0 ? k.input(0).ToInt() : -1;
  SetHandleOutput(k, 0, {}, Handle::Make<Stack>(k.name(), k.attr<DType>("elem_type"), limit));
}

void PushShape(ShapeContext& c) { c.set_output(0, c.input(1)); }

void PushCpu(KernelContext& k) {
  Stack& stack = OpenStack(k);
  if (std::ssize(stack.items) == stack.limit) throw InvalidArgument(stack.Describe(), " is full at ", stack.limit);
  CheckListLength(std::ssize(stack.items) + 1);
  // The output is a copy of a reference variable's value, so that the stack doesn't follow later writes.
  k.set_output(0, k.input(1));
  stack.items.push_back(k.output(0));
}

// The optimiser notes what it knows of the values that are pushed.
void PopShape(ShapeContext& c) { c.set_output(0, c.attrs().GetOr("_stored_shape", PartialShape::Unknown())); }

void PopCpu(KernelContext& k) {
  Stack& stack = OpenStack(k);
  if (stack.items.empty()) throw InvalidArgument(stack.Describe(), " is empty");
  k.set_output(0, std::move(stack.items.back()));
  stack.items.pop_back();
}

void CloseCpu(KernelContext& k) {
  Stack& stack = HandleInput<Stack>(k, 0);
  stack.items.clear();
  stack.closed = true;
}

void DefineGeneration(OpRegistry& registry, std::string_view version, std::string_view handle) {
  const auto define = [&](std::string_view op) {
    return registry.Define(StrCat(op, version))
        .Is(Trait::kUsesRunState)
        .Effects({Effect::kReadsState, Effect::kWritesRunState});
  };
  OpBuilder stack = define("Stack").Effects({});
  stack.Output(handle).Attr("elem_type: type").Attr("stack_name: string = ''").Cpu(StackCpu);
  if (!version.empty()) stack.Input("max_size: int32");
  define("StackPush")
      .Is(Trait::kPushes)
      .Input(handle)
      .Input("elem: T")
      .Output("output: T")
      .Attr("T: type")
      .Attr("swap_memory: bool = false")
      .Shape(PushShape)
      .Cpu(PushCpu);
  define("StackPop")
      .Is(Trait::kPops)
      .Input(handle)
      .Output("elem: elem_type")
      .Attr("elem_type: type")
      .Shape(PopShape)
      .Cpu(PopCpu);
  define("StackClose").Input(handle).Cpu(CloseCpu);
}

}  // namespace

void RegisterStackOps(OpRegistry& registry) {
  DefineGeneration(registry, "", "handle: string");
  DefineGeneration(registry, "V2", "handle: resource");
}

}  // namespace sluice::internal
