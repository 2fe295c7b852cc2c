// Turns a plan's graph into instructions, in four steps: it gives each tensor a slot, gives a token to each node whose
// deadness a control edge carries, emits the nodes in the schedule's order, and has each slot emptied at its last use.
#include "session/compiler/compile.h"

#include <algorithm>
#include <map>

#include "core/limits.h"
#include "core/variable.h"
#include "ops/state/state.h"
#include "session/compiler/analysis/loop_stages.h"
#include "session/compiler/forks.h"
#include "session/compiler/schedule.h"

namespace sluice::internal {
namespace {

bool IsCopy(const Node& node) { return node.Computes("Identity") || node.op == "_Send" || node.op == "_Recv"; }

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
  if (node.attrs.Find(kCopies) && !node.def->cpu) return Opcode::kCall;
  if (IsCopy(node) || IsVariable(node) || node.op == "Const" || node.op == "_Fetch") return Opcode::kForward;
  if (node.op == "NoOp" || node.op == "_Targets" || node.op == "_Feed") return Opcode::kNothing;
  if (!node.def->cpu) throw Unimplemented(node.Describe(), " has no kernel for ", node.device);
  return Opcode::kCall;
}

class Compiler {
 public:
  Compiler(const PlanGraph& graph, Devices* devices, SessionState& session, bool optimize)
      : devices_(devices),
        session_(session),
        optimize_(optimize),
        frames_(graph),
        invariance_(graph, frames_),
        stages_(optimize ? LoopStages(graph, frames_, invariance_) : LoopStages(graph, frames_)),
        facts_(graph.size()) {
    program_.frames.resize(frames_.size());
    for (const auto& node : graph.nodes()) AssignSlots(*node);
    for (const auto& node : graph.nodes()) AssignTokens(*node);
    const std::vector<std::vector<Step>> orders = Schedule(graph, frames_);
    std::vector<int> starts;  // Of each of the root's steps, in its code.
    for (int frame = 0; frame < frames_.size(); ++frame) {
      CheckDepth(frame);
      program_.frames[frame].hand_over_bytes = stages_.HandOverBytes(frame);
      for (const Step& step : orders[frame]) {
        if (frame == 0) starts.push_back(static_cast<int>(CodeOf(0, 0).size()));
        if (step.node) {
          Emit(*step.node);
        } else {
          CodeOf(frame, 0).push_back({.opcode = Opcode::kLoop, .frame = FrameId{step.frame}});
        }
      }
    }
    PlanReleases();
    starts.push_back(static_cast<int>(CodeOf(0, 0).size()));
    if (optimize && !devices && !session.runs_once)
      program_.forks = FindForks(graph, frames_, orders[0], starts, program_);
  }

  Program Take() { return std::move(program_); }

 private:
  struct NodeFacts {
    int first_slot = 0, token = kNoSlot;
    VersionId version = kNeverChanges;
    bool may_be_dead = false;
    bool is_alias = false;     // It has its input's slot, and no instruction.
    bool is_constant = false;  // The same in every run, whenever it is live.
    bool in_preamble = false;
  };

  enum class Lifetime : uint8_t {
    kUntilLastUse,
    kWholeLoop,  // An invariant.
    kWholeRun,   // Preloaded, or a result.
  };

  struct SlotFacts {
    int frame = 0;  // Where it is read.
    Lifetime lifetime = Lifetime::kUntilLastUse;
    int stage = 0;
    bool is_invariant = false;
    std::optional<TapeId> tape;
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
    if (devices_ && !IsVariable(node) && MemoryOf(node.output(), *devices_) == Memory::kGpu)
      value = devices_->Upload(node);
    return NewSlot({.lifetime = Lifetime::kWholeRun}, std::move(value));
  }

  SlotFacts OutputFacts(const Node& node) const {
    if (facts_[node.id].in_preamble) return {.lifetime = Lifetime::kWholeRun};
    return {.frame = frames_.ReadIn(node),
            .lifetime = EntersInvariant(node) ? Lifetime::kWholeLoop : Lifetime::kUntilLastUse,
            .stage = node.flow == Flow::kExit ? 0 : stages_.Of(node),
            .is_invariant = node.flow != Flow::kExit && invariance_.IsLoopInvariant(node)};
  }

  std::vector<Instruction>& CodeOf(int frame, int stage) { return program_.frames[frame].stages[stage].code; }

  std::vector<Instruction>& CodeOf(const Node& node) {
    return facts_[node.id].in_preamble ? program_.preamble : CodeOf(frames_.RunsIn(node), stages_.Of(node));
  }

  // Holding the value of a variable makes its next write copy it, so only small ones are held.
  bool FitsPreamble(const Node& node) const {
    const auto is_ready = [&](Output input) {
      return IsPreloaded(NodeOf(input)) || facts_[input.op().id()].in_preamble;
    };
    return !devices_ && CachesAcrossRuns() && invariance_.IsRunInvariant(node) && node.flow == Flow::kNone &&
           node.control_inputs.empty() && HasSmallOutputs(node) && std::ranges::all_of(node.inputs, is_ready);
  }

  void WatchVariablesOf(const Node& node) {
    for (const Output input : node.inputs) {
      if (!IsVariable(NodeOf(input))) continue;
      const Handle& handle = program_.slots[SlotOf(input)].scalar<Handle>();
      program_.preamble_variables.push_back(static_cast<const VariableState*>(handle.get()));
    }
  }

  // A loop's condition, and the Identity on which its body's constants hang. The slot serves as the token too.
  static bool CanAlias(const Node& node) {
    if ((node.flow != Flow::kLoopCond && node.op != "Identity") || !node.control_inputs.empty()) return false;
    const Node& source = NodeOf(node.inputs[0]);
    return node.outputs[0].shape.rank() == 0 && IsPlain(node.outputs[0].dtype) && !InfoOf(node.inputs[0]).is_ref &&
           source.device == node.device && source.flow != Flow::kEnter && source.flow != Flow::kNextIteration;
  }

  int SlotOf(Output tensor) const { return facts_[tensor.op().id()].first_slot + tensor.index(); }

  void AssignSlots(const Node& node) {
    NodeFacts& facts = facts_[node.id];
    facts.first_slot = static_cast<int>(slots_.size());
    if (IsPreloaded(node)) {
      Preload(node);
    } else if (optimize_ && CanAlias(node)) {
      facts.is_alias = true;
      facts.first_slot = facts.token = SlotOf(node.inputs[0]);
    } else {
      facts.in_preamble = FitsPreamble(node);
      if (facts.in_preamble) WatchVariablesOf(node);
      for (size_t i = 0; i < node.outputs.size(); ++i) NewSlot(OutputFacts(node));
    }
    std::vector<Stage>& stages = program_.frames[frames_.RunsIn(node)].stages;
    if (stages_.Of(node) >= std::ssize(stages)) stages.resize(stages_.Of(node) + 1);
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
      if (HeedsControl(node) && source.may_be_dead && source.token == kNoSlot)
        source.token = NewSlot(OutputFacts(NodeOf(input)));
    }
  }

  TapeId NewTape(int frame) { return program_.frames[frame].tapes.emplace_back(TapeId{program_.tapes++}); }
  VersionId NewVersion() { return VersionId{program_.versions++}; }

  // Where `reader` finds the value of `slot`, which comes to it over a tape if it is from an earlier stage.
  int SlotFor(const Node& reader, int slot) {
    const int frame = frames_.RunsIn(reader), stage = stages_.Of(reader);
    if (slots_[slot].lifetime != Lifetime::kUntilLastUse || slots_[slot].stage == stage) return slot;
    const auto [loaded, is_new] = loaded_.try_emplace({slot, stage});
    if (!is_new) return loaded->second;
    if (!slots_[slot].tape) {
      slots_[slot].tape = NewTape(frame);
      CodeOf(frame, slots_[slot].stage)
          .push_back({.opcode = Opcode::kSave,
                      .call = {.inputs = {{slot}}},
                      .tape = *slots_[slot].tape,
                      .is_invariant = slots_[slot].is_invariant});
    }
    loaded->second = NewSlot({.frame = frame, .stage = stage});
    CodeOf(frame, stage)
        .push_back({.opcode = Opcode::kLoad,
                    .call = {.first_output = loaded->second},
                    .tape = *slots_[slot].tape,
                    .is_invariant = slots_[slot].is_invariant});
    return loaded->second;
  }

  std::vector<int> GuardsOf(const Node& node) {
    std::vector<int> guards;
    for (const Output input : node.inputs) {
      const NodeFacts& source = facts_[input.op().id()];
      if (node.flow != Flow::kMerge && (source.may_be_dead || IsBackEdge(input))) guards.push_back(SlotOf(input));
    }
    for (const Operation input : node.control_inputs) {
      if (HeedsControl(node) && facts_[input.id()].may_be_dead) guards.push_back(facts_[input.id()].token);
    }
    for (int& guard : guards) guard = SlotFor(node, guard);
    std::ranges::sort(guards);
    guards.erase(std::ranges::unique(guards).begin(), guards.end());
    return guards;
  }

  static bool TakesReference(const Node& node, int input) {
    // RefMerge and its kin pass on references only if all is well upstream.
    return node.input_arg(input).is_ref && (node.def->stateful || node.outputs.empty() || node.outputs[0].is_ref);
  }

  void Emit(const Node& node) {
    NodeFacts& facts = facts_[node.id];
    if (ForwardsInput(node)) facts.version = facts_[node.inputs[0].op().id()].version;
    if (facts.is_alias || (OpcodeOf(node) == Opcode::kNothing && facts.token == kNoSlot)) return;
    Instruction instruction{.opcode = OpcodeOf(node),
                            .guards = GuardsOf(node),
                            .token = facts.token,
                            .call = {.node = &node, .first_output = facts.first_slot}};
    if (IsVariable(node) || node.op == "Const") instruction.call.inputs.push_back({Preload(node)});
    for (int i = 0; i < std::ssize(node.inputs); ++i) AddInput(node, i, instruction);
    if (instruction.opcode == Opcode::kCall) CompleteCall(node, instruction);
    CodeOf(node).push_back(std::move(instruction));
  }

  // Emits a kRead first, if the node wants the value behind a reference.
  void AddInput(const Node& node, int i, Instruction& instruction) {
    const int frame = frames_.RunsIn(node), stage = stages_.Of(node);
    const NodeFacts& source = facts_[node.inputs[i].op().id()];
    const bool run_invariant = CachesAcrossRuns() && invariance_.InputIsRunInvariant(node, i);
    int slot = SlotFor(node, SlotOf(node.inputs[i]));
    VersionId version = source.version;
    if (InfoOf(node.inputs[i]).is_ref && !TakesReference(node, i)) {
      const int reference = std::exchange(slot, NewSlot({.frame = frame, .stage = stage}));
      version = run_invariant ? NewVersion() : kNeverChanges;
      if (i == 0 && ForwardsInput(node)) facts_[node.id].version = version;
      CodeOf(node).push_back({.opcode = Opcode::kRead,
                              .guards = node.flow == Flow::kMerge ? std::vector{reference} : instruction.guards,
                              .call = {.node = &node, .inputs = {{reference}}, .first_output = slot},
                              .sets_version = version,
                              .for_packing = run_invariant && invariance_.InputIsOnlyPacked(node, i)});
    }
    Call& call = instruction.call;
    call.inputs.push_back({slot});
    if (i < std::numeric_limits<uint64_t>::digits && source.is_constant) {
      call.constant_inputs |= uint64_t{1} << i;
    } else if (run_invariant && instruction.opcode == Opcode::kCall) {
      call.weights.push_back({i, version});
    }
  }

  // Where a session runs just once, only loops repeat any work.
  bool CachesAcrossRuns() const { return optimize_ && !session_.runs_once; }

  void CompleteCall(const Node& node, Instruction& instruction) {
    const int frame = frames_.RunsIn(node);
    Call& call = instruction.call;
    instruction.state = CallId{program_.calls++};
    if (IsOnCpu(node)) instruction.cpu = Devices::IndexOf(node.device);
    if (devices_) instruction.site = std::make_unique<CallSite>(call, *devices_);
    if (!call.kernel && node.def->cpu) call.kernel = &CpuKernelOf(node);
    if (session_.runs_once && frame == 0) call.constant_inputs = 0;
    if (call.constant_inputs || !call.weights.empty()) call.packed = std::make_unique<Call::PackedCache>();
    if (stages_.IsBatched(node)) return Batch(node, instruction);

    const bool in_loop = optimize_ && frame != 0;
    if (CachesAcrossRuns() && invariance_.IsRunInvariant(node)) {
      instruction.cached_across_runs = true;
      if (node.op == "ReadVariableOp" && IsOnCpu(node) && invariance_.IsOnlyPacked(node))
        call.kernel = &ReadForPackingKernel();
      instruction.sets_version = facts_[node.id].version = NewVersion();
    } else {
      instruction.on_scalars = FindScalarFunction(node);
    }
    const bool is_invariant = instruction.cached_across_runs || invariance_.IsLoopInvariant(node);
    instruction.cached_in_loop = in_loop && is_invariant && !instruction.on_scalars;
    if (instruction.cached_across_runs || instruction.cached_in_loop) instruction.opcode = Opcode::kCachedCall;
    const bool packs = in_loop && !is_invariant && PackUntilLoopEnds(node, call);
    if (packs || instruction.cached_in_loop) program_.frames[frame].caching_calls.push_back(instruction.state);
  }

  // Returns whether `node` is a product whose weights change between runs, but not while its loop does. Filters are
  // left out: they are packed outside the run's memory, and that takes little of a convolution's time.
  bool PackUntilLoopEnds(const Node& node, Call& call) const {
    const bool packs = node.inputs.size() > 1 && IsWeightInput(node, 1) && node.def->images.empty() &&
                       invariance_.IsLoopInvariant(node.inputs[1]) && !call.IsConstant(1) &&
                       std::ranges::count(call.weights, 1, &Call::Weights::input) == 0;
    if (packs) call.weights.push_back({1, Call::Weights::kUntilLoopEnds});
    return packs;
  }

  // Moves the call to a batch, whose results go straight to a tape.
  void Batch(const Node& node, Instruction& instruction) {
    const int frame = frames_.RunsIn(node), inputs = static_cast<int>(node.inputs.size());
    Instruction product{.opcode = Opcode::kCall,
                        .state = instruction.state,
                        .cpu = instruction.cpu,
                        .site = std::move(instruction.site)};
    product.call = std::exchange(instruction.call, {.node = &node, .inputs = instruction.call.inputs});
    product.call.first_output = inputs;
    for (int i = 0; i < inputs; ++i) product.call.inputs[i] = {i};
    product.call.inputs.back().last_use = node.attrs.GetOr<int64_t>("addends", 0) > 0;
    instruction.opcode = Opcode::kBatchedCall;
    instruction.batch = BatchId{static_cast<int>(program_.batches.size())};
    program_.frames[frame].stages[stages_.Of(node)].batches.push_back(instruction.batch);
    const TapeId tape = NewTape(frame);
    slots_[SlotOf(node.output())].tape = tape;
    program_.batches.push_back({std::move(product), tape});
  }

  void NoteAccesses(Instruction& instruction) {
    for (const int slot : instruction.guards) slots_[slot].last_reader = &instruction;
    for (const Operand& input : instruction.call.inputs) slots_[input.slot].last_reader = &instruction;
    for (size_t i = 0; i < OutputsOf(instruction); ++i) slots_[instruction.call.first_output + i].writer = &instruction;
    if (instruction.token != kNoSlot) slots_[instruction.token].writer = &instruction;
  }

  void ForEachInstruction(FunctionRef<void(Instruction&)> visit) {
    std::ranges::for_each(program_.preamble, visit);
    for (Frame& frame : program_.frames) {
      for (Stage& stage : frame.stages) std::ranges::for_each(stage.code, visit);
    }
  }

  // Each value goes at its last use, so that every slot is empty again when an iteration or a run ends.
  void PlanReleases() {
    std::vector<Instruction*> loops(frames_.size()), last_loads(program_.tapes);
    ForEachInstruction([&](Instruction& instruction) {
      NoteAccesses(instruction);
      if (instruction.opcode == Opcode::kLoop) loops[instruction.frame] = &instruction;
      if (instruction.opcode != Opcode::kLoad) return;
      if (Instruction* earlier = std::exchange(last_loads[instruction.tape], &instruction))
        earlier->leaves_on_tape = true;
    });
    for (Program::Feed& feed : program_.feeds) {
      if (!slots_[feed.slot].last_reader) feed.slot = kNoSlot;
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
    ForEachInstruction([](Instruction& instruction) { MarkLastUses(instruction); });
  }

  static void MarkLastUses(Instruction& instruction) {
    std::unordered_map<int, int> reads;
    for (const Operand& input : instruction.call.inputs) ++reads[input.slot];
    for (Operand& input : instruction.call.inputs) {
      input.last_use = reads[input.slot] == 1 && std::ranges::binary_search(instruction.releases, input.slot);
    }
  }

  Devices* const devices_;
  SessionState& session_;
  const bool optimize_;
  const Frames frames_;
  const Invariance invariance_;
  const LoopStages stages_;
  std::map<std::pair<int, int>, int> loaded_;  // The slot that has another's value in a later stage.
  std::vector<NodeFacts> facts_;
  std::vector<SlotFacts> slots_;
  Program program_;
};

}  // namespace

Program Compile(const PlanGraph& graph, Devices* devices, SessionState& session, bool optimize) {
  return Compiler(graph, devices, session, optimize).Take();
}

}  // namespace sluice::internal
