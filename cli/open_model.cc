#include "cli/open_model.h"

#include <algorithm>
#include <mutex>

#include "cli/terminal.h"
#include "core/suggest.h"
#include "graph/algorithms/walk.h"
#include "io/text.h"

namespace sluice::cli {
namespace {

constexpr size_t kMostListed = 12;

GpuOptions GpuOptionsFrom(const CommonFlags& flags) {
  using enum GpuOptions::Use;
  GpuOptions gpu{.use = flags.device == "auto"  ? kIfAvailable
                        : flags.device == "cpu" ? kNever
                                                : kRequired,
                 .allow_tf32 = flags.tf32};
  if (flags.device.starts_with("gpu:")) gpu.cards = {std::atoi(flags.device.c_str() + 4)};
  // A command may open several sessions.
  gpu.on_fallback = [](const std::string& why) {
    static std::once_flag said;
    std::call_once(said, [&] { Note(StrCat("using the CPU, since ", why, " (--device cpu silences this.)")); });
  };
  return gpu;
}

// A comma parts two paths, unless it is in the name of one that exists.
Strings PathsIn(const Strings& flags) {
  Strings paths;
  for (const std::string& flag : flags) {
    const bool exists = internal::IsFile(flag) || internal::IsFolder(flag);
    std::ranges::move(exists ? Strings{flag} : internal::SplitAt(flag, ','), std::back_inserter(paths));
  }
  return paths;
}

LoadOptions LoadOptionsFrom(const CommonFlags& flags, const std::function<bool(const std::string&, int)>& unfreeze) {
  constexpr int64_t kSeedForZero = 0x5eed5eed5eed;  // To a session, 0 means none.
  return {.tags = flags.tags,
          .checkpoint = flags.checkpoint,
          .session = {.threads = flags.threads,
                      .gpu = GpuOptionsFrom(flags),
                      .optimize = !flags.no_optimize,
                      .timeout = std::chrono::milliseconds(flags.timeout_ms),
                      .memory_limit = flags.memory_limit,
                      .files = FileAccess{PathsIn(flags.allow_read), PathsIn(flags.allow_write)},
                      .seed = flags.seed == 0 ? kSeedForZero : flags.seed.value_or(0)},
          .unfreeze = unfreeze};
}

Strings NamesOf(const std::map<std::string, SignatureDef>& signatures) {
  Strings names;
  for (const auto& [name, signature] : signatures) names.push_back(name);
  return names;
}

std::vector<Named> WithOwnNames(const std::vector<Output>& tensors) {
  std::vector<Named> named;
  named.reserve(tensors.size());
  for (const Output tensor : tensors) named.push_back({ShortName(tensor), tensor});
  return named;
}

}  // namespace

std::vector<Output> TensorsOf(const std::vector<Named>& named) {
  std::vector<Output> tensors;
  tensors.reserve(named.size());
  for (const Named& each : named) tensors.push_back(each.tensor);
  return tensors;
}

std::pair<std::vector<Output>, std::vector<Operation>> FetchesAndTargets(const std::vector<Named>& named) {
  std::vector<Output> fetches;
  std::vector<Operation> targets;
  for (const auto& [name, tensor] : named)
    tensor.index() < 0 ? targets.push_back(tensor.op()) : fetches.push_back(tensor);
  return {fetches, targets};
}

std::vector<Operation> NodesOf(const std::vector<Named>& named) {
  const std::vector<Output> tensors = TensorsOf(named);
  return {tensors.begin(), tensors.end()};
}

std::string ListTensors(const std::vector<Output>& tensors) {
  std::vector<Strings> rows;
  for (const Output tensor : tensors) {
    if (rows.size() < kMostListed) rows.push_back({ShortName(tensor), TypeAndShape(tensor), tensor.op().type()});
  }
  if (tensors.size() > rows.size()) rows.push_back({StrCat("and ", tensors.size() - rows.size(), " more")});
  const std::string lines = Columns(rows);
  return "\n" + lines.substr(0, lines.size() - 1);
}

OpenModel::OpenModel(const CommonFlags& flags, const std::function<bool(const std::string&, int)>& unfreeze)
    : impl_(internal::ModelImpl::Open(flags.model, LoadOptionsFrom(flags, unfreeze))),
      run_options_{.check_numerics = flags.check_numerics},
      signature_was_named_(!flags.signature.empty()) {
  const auto& signatures = impl_->info.signatures;
  auto found = signatures.find(signature_was_named_ ? flags.signature : "serving_default");
  if (found == signatures.end() && signature_was_named_) {
    throw NotFound("the model has no signature '", flags.signature, "'; it has ",
                   signatures.empty() ? "none" : internal::JoinNames(NamesOf(signatures)));
  }
  if (signatures.size() == 1) found = signatures.begin();
  if (found != signatures.end()) std::tie(signature_name_, signature_) = std::pair(found->first, &found->second);
  PrintNotes();
}

void OpenModel::LoadWeights(bool restore) {
  if (restore) impl_->Restore();
  impl_->InitializeVariables();
  impl_->InitializeTables();
  if (impl_->initialized > 0 && restore) {
    Note(StrCat(impl_->checkpoint.empty() ? "the model has no weights" : "the checkpoint does not cover every variable",
                ", so the initialisers of ", Plural(impl_->initialized, "variable"), " were run"));
  }
  PrintNotes();
}

void OpenModel::PrintNotes() {
  constexpr size_t kMostNotes = 5;
  const Strings notes = std::exchange(impl_->notes, {});
  for (size_t i = 0; i < std::min(notes.size(), kMostNotes); ++i) Note(notes[i]);
  if (notes.size() > kMostNotes) Note(StrCat("and ", notes.size() - kMostNotes, " more like those"));
}

const Anatomy& OpenModel::anatomy() {
  if (!anatomy_ || analysed_nodes_ != graph().num_operations()) anatomy_.emplace(graph(), impl_->info);
  analysed_nodes_ = graph().num_operations();
  return *anatomy_;
}

// A key of the chosen signature, then a node, then a key that the other signatures agree on.
Output OpenModel::Find(const std::string& name, std::map<std::string, Output> SignatureDef::* side) const {
  if (signature_ && (signature_->*side).contains(name)) return (signature_->*side).at(name);
  const Operation op = graph().FindOperation(name);
  if (op && op.num_outputs() == 0 && side == &SignatureDef::outputs) return {op, -1};
  if (op || graph().FindOperation(name.substr(0, name.rfind(':')))) return graph().output(name);
  Output found;
  internal::Suggestion suggestion(name);
  for (const auto& [signature_name, signature] : impl_->info.signatures) {
    for (const auto& [key, tensor] : signature.*side) {
      suggestion.Consider(key);
      if (key != name) continue;
      if (found && found != tensor) throw InvalidArgument("several signatures have a '", name, "'; pass --signature");
      found = tensor;
    }
  }
  if (found) return found;
  for (const Operation other : graph().operations()) suggestion.Consider(other.name());
  throw NotFound("the model has no ", impl_->info.signatures.empty() ? "" : "signature key or ", "node named '", name,
                 "'",
                 suggestion.Hint().empty() ? "; `sluice inspect` lists its inputs and outputs" : suggestion.Hint());
}

Output OpenModel::Input(const std::string& name) const { return Find(name, &SignatureDef::inputs); }

Named OpenModel::Result(const std::string& name) const { return {name, Find(name, &SignatureDef::outputs)}; }

std::string OpenModel::NameOfInput(Output input) const {
  if (!signature_) return IsPipelineEnd(input.op()) ? input.name() : ShortName(input);
  for (const auto& [key, tensor] : signature_->inputs) {
    if (tensor == input) return key;
  }
  return ShortName(input);
}

std::vector<Named> OpenModel::SignatureOutputs(const std::optional<std::vector<Output>>& fed) {
  const auto& signatures = impl_->info.signatures;
  const auto takes_feeds = [&](const SignatureDef& signature) {
    std::vector<Operation> roots;
    for (const auto& [key, tensor] : signature.outputs) roots.push_back(tensor.op());
    return !fed || fed->empty() || anatomy().Unfed(roots, *fed).empty();
  };
  const SignatureDef* chosen = signature_;
  if (!signature_was_named_ && signatures.size() > 1 && (!chosen || !takes_feeds(*chosen))) {
    const auto fits = [&](const auto& entry) { return takes_feeds(entry.second); };
    if (std::ranges::count_if(signatures, fits) == 1) chosen = &std::ranges::find_if(signatures, fits)->second;
  }
  if (!chosen) {
    throw InvalidArgument("the model has no default signature; choose one of ",
                          internal::JoinNames(NamesOf(signatures)), " with --signature, or name outputs with --fetch");
  }
  std::vector<Named> outputs;
  for (const auto& [key, tensor] : chosen->outputs) {
    if (!signature_was_named_ && anatomy().HasSideEffects(tensor.op())) {
      throw InvalidArgument("the output '", key, "' changes the model's state, so it is not run unasked; name it with ",
                            "--fetch, or its signature with --signature");
    }
    outputs.push_back({key, tensor});
  }
  return outputs;
}

std::vector<Named> OpenModel::DefaultOutputs(const std::optional<std::vector<Output>>& fed) {
  if (!impl_->info.signatures.empty()) return SignatureOutputs(fed);
  const Anatomy& parts = anatomy();
  const std::vector<Output>& leaves = parts.leaves();
  if (parts.Candidates().empty()) throw InvalidArgument("the graph has no evident output; name one with --fetch");
  if (leaves.size() <= kMostListed && !leaves.empty()) {
    const bool trains = !parts.measures().empty();
    if (!trains || (fed && parts.Unfed({leaves.begin(), leaves.end()}, *fed).empty())) return WithOwnNames(leaves);
  }
  const std::vector<Output>& predictions = parts.predictions();
  if (predictions.size() == 1 && (!fed || parts.Unfed({predictions[0]}, *fed).empty()))
    return WithOwnNames(predictions);
  throw InvalidArgument("it is not clear which outputs are wanted; choose with --fetch. Likeliest first:",
                        ListTensors(parts.Candidates()));
}

Callable OpenModel::Prepare(const std::vector<Output>& feeds, const std::vector<Output>& fetches,
                            const std::vector<Operation>& targets) {
  std::vector<Operation> roots = targets;
  for (const Output fetch : fetches) {
    if (!std::ranges::count(feeds, fetch)) roots.push_back(fetch.op());
  }
  try {
    Callable callable = session().Prepare(feeds, fetches, targets);
    const std::vector<Operation> needed = internal::Ancestors(graph(), roots, feeds);
    const auto is_enqueue = [](Operation op) { return op.type().starts_with("QueueEnqueue"); };
    const auto dequeue = std::ranges::find_if(needed, IsPipelineEnd);
    if (dequeue == needed.end() || std::ranges::any_of(needed, is_enqueue)) return callable;
    throw FailedPrecondition("nothing fills the queue that '", dequeue->name(), "' waits for");
  } catch (const Error& error) {
    const std::vector<Output> unfed = anatomy().Unfed(roots, feeds);
    const bool pipeline = std::ranges::any_of(unfed, [](Output input) { return IsPipelineEnd(input.op()); });
    if (unfed.empty() || (error.code() != Code::kInvalidArgument && !pipeline)) throw;
    Strings described;
    for (const Output input : unfed)
      described.push_back(StrCat("'", NameOfInput(input), "' (", TypeAndShape(input), ")"));
    const std::string wanted = StrCat("feed ", internal::JoinNames(described, 50), " with --feed or --data");
    if (pipeline)
      throw Error(error.code(), StrCat(error.message(), "\nsluice runs no input pipeline: in its place, ", wanted));
    throw InvalidArgument(unfed.size() == 1 ? "a placeholder is" : "placeholders are", " not fed: ", wanted);
  }
}

}  // namespace sluice::cli
