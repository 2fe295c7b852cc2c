#include "session/compile.h"

#include <algorithm>

#include "ops/state/state.h"
#include "session/schedule.h"

namespace sluice::internal {
namespace {

constexpr int kMaxLoopDepth = 256;

bool IsCopy(const Node& node) {
  return node.op == "Identity" || node.op == "RefIdentity" || node.op == "_Send" || node.op == "_Recv";
}

Opcode OpcodeOf(const Node& node) {
  switch (node.flow) {
    case Flow::kSwitch: return Opcode::kSwitch;
    case Flow::kMerge: return Opcode::kMerge;
    case Flow::kNextIteration: return Opcode::kNextIteration;
    case Flow::kEnter:
    case Flow::kExit:
    case Flow::kLoopCond: return Opcode::kForward;
    case Flow::kControlTrigger: return Opcode::kNothing;
    case Flow::kNone: break;
  }
  if (IsCopy(node) || IsVariable(node) || node.op == "Const" || node.op == "_Fetch") return Opcode::kForward;
  if (node.op == "NoOp" || node.op == "_Targets" || node.op == "_Feed") return Opcode::kNothing;
  if (!node.def->cpu) throw Unimplemented(node.Describe(), " has no kernel for ", node.device);
  return Opcode::kCall;
}

std::optional<ElementFunction> ScalarFunction(const Node& node) {
  const auto is_scalar = [](Output tensor) { return InfoOf(tensor).shape.rank() == 0; };
  if (node.inputs.empty() || node.outputs.size() != 1 || !std::ranges::all_of(node.inputs, is_scalar)) return {};
  const auto function = ElementFunction::Find(node.op, InfoOf(node.inputs.back()).dtype, node.attrs);
  const DType result = node.outputs[0].dtype;
  const bool is_common = result == DType::kFloat || result == DType::kInt32 || result == DType::kBool;
  const bool fits = function && function->arity() == std::ssize(node.inputs) && function->result_type() == result;
  return is_common && fits ? function : std::nullopt;
}

class Compiler {
 public:
  Compiler(const PlanGraph& graph, const Placer& placer, SessionState& session)
      : placer_(placer), session_(session), frames_(graph), facts_(graph.size()) {
    for (const auto& node : graph.nodes()) AssignSlots(*node);
    for (const auto& node : graph.nodes()) AssignTokens(*node);
    const std::vector<std::vector<Step>> orders = Schedule(graph, frames_);
    program_.frames.resize(frames_.size());
    for (int frame = 0; frame < frames_.size(); ++frame) {
      CheckDepth(frame);
      for (const Step& step : orders[frame]) {
        step.node ? Emit(*step.node, frame)
                  : void(program_.frames[frame].push_back({.opcode = Opcode::kLoop, .index = step.frame}));
      }
    }
    PlanReleases();
  }

  Program Take() { return std::move(program_); }

 private:
  struct NodeFacts {
    int first_slot = 0, token = -1;
    bool may_be_dead = false;
    bool is_constant = false;  // The same in every run, whenever it is live.
  };

  enum class Lifetime : uint8_t {
    kUntilLastUse,
    kWholeLoop,  // An invariant.
    kWholeRun,   // Preloaded, or a result.
  };

  struct SlotFacts {
    int frame = 0;  // Where it is read.
    Lifetime lifetime = Lifetime::kUntilLastUse;
    Instruction* writer = nullptr;
    Instruction* last_reader = nullptr;
  };

  void CheckDepth(int frame) const {
    int depth = 0;
    for (int outer = frame; outer > 0 && depth <= kMaxLoopDepth; outer = frames_.parent(outer)) ++depth;
    if (depth > kMaxLoopDepth) throw InvalidArgument("loops are nested deeper than the limit of ", kMaxLoopDepth);
  }

  int NewSlot(SlotFacts facts, Tensor value = {}) {
    slots_.push_back(facts);
    program_.slots.push_back(std::move(value));
    return static_cast<int>(slots_.size()) - 1;
  }

  int Preload(const Node& node) {
    Tensor value = IsVariable(node) ? VariableHandle(session_, node) : node.attrs.Get<Tensor>("value");
    if (!IsVariable(node) && value.dtype() != node.outputs[0].dtype) {
      throw InvalidArgument(node.Describe(), ": 'dtype' is ", node.outputs[0].dtype, ", but the value is ",
                            value.dtype());
    }
    return NewSlot({.lifetime = Lifetime::kWholeRun}, std::move(value));
  }

  SlotFacts OutputFacts(const Node& node) const {
    const bool invariant = node.flow == Flow::kEnter && node.attrs.Get<bool>("is_constant");
    return {.frame = frames_.ReadIn(node), .lifetime = invariant ? Lifetime::kWholeLoop : Lifetime::kUntilLastUse};
  }

  int SlotOf(Output tensor) const { return facts_[tensor.op().id()].first_slot + tensor.index(); }

  void AssignSlots(const Node& node) {
    NodeFacts& facts = facts_[node.id];
    facts.first_slot = static_cast<int>(slots_.size());
    if (IsPreloaded(node)) {
      Preload(node);
    } else {
      for (size_t i = 0; i < node.outputs.size(); ++i) NewSlot(OutputFacts(node));
    }
    if (node.op == "_Feed") Record(program_.feeds, node, facts.first_slot);
    if (node.op == "_Fetch") Record(program_.fetches, node, NewSlot({.lifetime = Lifetime::kWholeRun}));

    ForEachInput(node, [&](const Node& input) { facts.may_be_dead |= facts_[input.id].may_be_dead; });
    if (node.flow != Flow::kNone) facts.may_be_dead = node.flow != Flow::kControlTrigger;
    const bool forwards = IsCopy(node) || node.flow == Flow::kEnter || node.flow == Flow::kSwitch;
    facts.is_constant = node.op == "Const" || (forwards && facts_[node.inputs[0].op().id()].is_constant);
  }

  template <typename End>
  static void Record(std::vector<End>& ends, const Node& node, int slot) {
    const auto index = static_cast<size_t>(node.attrs.Get<int64_t>("index"));
    ends.resize(std::max(ends.size(), index + 1));
    ends[index] = {&node, slot};
  }

  static bool HeedsControl(const Node& node) {
    return node.flow != Flow::kMerge && node.flow != Flow::kControlTrigger && node.op != "_Targets";
  }

  void AssignTokens(const Node& node) {
    for (const Operation input : node.control_inputs) {
      NodeFacts& source = facts_[input.id()];
      if (HeedsControl(node) && source.may_be_dead && source.token < 0)
        source.token = NewSlot(OutputFacts(NodeOf(input)));
    }
  }

  std::vector<int> GuardsOf(const Node& node) const {
    std::vector<int> guards;
    for (const Output input : node.inputs) {
      const NodeFacts& source = facts_[input.op().id()];
      if (node.flow != Flow::kMerge && (source.may_be_dead || IsBackEdge(input))) guards.push_back(SlotOf(input));
    }
    for (const Operation input : node.control_inputs) {
      if (HeedsControl(node) && facts_[input.id()].may_be_dead) guards.push_back(facts_[input.id()].token);
    }
    return guards;
  }

  static bool TakesReference(const Node& node, int input) {
    // RefMerge and its kin pass on references only if all is well upstream.
    return node.input_arg(input).is_ref && (node.def->stateful || node.outputs.empty() || node.outputs[0].is_ref);
  }

  void Emit(const Node& node, int frame) {
    const NodeFacts& facts = facts_[node.id];
    std::vector<Instruction>& code = program_.frames[frame];
    Instruction instruction{.opcode = OpcodeOf(node),
                            .device = placer_.IndexOf(node.device),
                            .token = facts.token,
                            .guards = GuardsOf(node),
                            .call = {.node = &node, .first_output = facts.first_slot}};
    if (instruction.opcode == Opcode::kNothing && instruction.token < 0) return;
    Call& call = instruction.call;
    if (IsVariable(node) || node.op == "Const") call.inputs.push_back({Preload(node)});
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      int slot = SlotOf(node.inputs[i]);
      if (InfoOf(node.inputs[i]).is_ref && !TakesReference(node, i)) {
        const int reference = std::exchange(slot, NewSlot({.frame = frame}));
        code.push_back({.opcode = Opcode::kRead,
                        .guards = node.flow == Flow::kMerge ? std::vector{reference} : instruction.guards,
                        .call = {.node = &node, .inputs = {{reference}}, .first_output = slot}});
      }
      call.inputs.push_back({slot});
      if (i < 64 && facts_[node.inputs[i].op().id()].is_constant) call.constant_inputs |= uint64_t{1} << i;
    }
    if (instruction.opcode == Opcode::kCall) {
      instruction.index = program_.calls++;
      instruction.on_scalars = ScalarFunction(node);
      if (session_.runs_once && frame == 0) call.constant_inputs = 0;
      if (call.constant_inputs) call.packed = std::make_unique<Call::PackedCache>();
    }
    code.push_back(std::move(instruction));
  }

  void NoteAccesses(Instruction& instruction) {
    if (instruction.opcode == Opcode::kLoop) return;
    for (const int slot : instruction.guards) slots_[slot].last_reader = &instruction;
    for (const Operand& input : instruction.call.inputs) slots_[input.slot].last_reader = &instruction;
    const size_t outputs = instruction.opcode == Opcode::kRead ? 1 : instruction.call.node->outputs.size();
    for (size_t i = 0; i < outputs; ++i) slots_[instruction.call.first_output + i].writer = &instruction;
    if (instruction.token >= 0) slots_[instruction.token].writer = &instruction;
  }

  // Each value goes at its last use, so that every slot is empty again when an iteration or a run ends.
  void PlanReleases() {
    std::vector<Instruction*> loops(frames_.size());
    for (std::vector<Instruction>& code : program_.frames) {
      for (Instruction& instruction : code) {
        NoteAccesses(instruction);
        if (instruction.opcode == Opcode::kLoop) loops[instruction.index] = &instruction;
      }
    }
    for (Program::Feed& feed : program_.feeds) {
      if (!slots_[feed.slot].last_reader) feed.slot = -1;
    }
    for (int slot = 0; slot < std::ssize(slots_); ++slot) {
      const SlotFacts& facts = slots_[slot];
      if (facts.lifetime == Lifetime::kWholeLoop) {
        loops[facts.frame]->releases.push_back(slot);
      } else if (facts.lifetime == Lifetime::kUntilLastUse && facts.last_reader) {
        facts.last_reader->releases.push_back(slot);
      } else if (facts.lifetime == Lifetime::kUntilLastUse && facts.writer) {
        facts.writer->releases.push_back(slot);
        if (slot != facts.writer->token)
          facts.writer->call.unread_outputs.push_back(slot - facts.writer->call.first_output);
      }
    }
    for (std::vector<Instruction>& code : program_.frames) {
      for (Instruction& instruction : code) MarkLastUses(instruction);
    }
  }

  static void MarkLastUses(Instruction& instruction) {
    std::unordered_map<int, int> reads;
    for (const Operand& input : instruction.call.inputs) ++reads[input.slot];
    for (Operand& input : instruction.call.inputs) {
      input.last_use = reads[input.slot] == 1 && std::ranges::binary_search(instruction.releases, input.slot);
    }
  }

  const Placer& placer_;
  SessionState& session_;
  const Frames frames_;
  std::vector<NodeFacts> facts_;
  std::vector<SlotFacts> slots_;
  Program program_;
};

}  // namespace

Program Compile(const PlanGraph& graph, const Placer& placer, SessionState& session) {
  return Compiler(graph, placer, session).Take();
}

}  // namespace sluice::internal
