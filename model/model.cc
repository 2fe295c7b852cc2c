#include <algorithm>

#include "io/text.h"
#include "model/export/export.h"

namespace sluice {
namespace internal {
namespace {

template <typename Map>
std::vector<std::string> KeysOf(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

Callable PlanSignature(Session& session, const SignatureDef& signature) {
  std::vector<Output> feeds, fetches;
  std::vector<Operation> targets;
  for (const auto& [key, input] : signature.inputs) feeds.push_back(input);
  for (const auto& [key, output] : signature.outputs) {
    if (output.index() < 0) {
      targets.push_back(output.op());
    } else {
      fetches.push_back(output);
    }
  }
  return session.Prepare(feeds, fetches, targets);
}

}  // namespace
}  // namespace internal

SignatureCall::SignatureCall(Session& session, const SignatureDef& signature)
    : input_keys_(internal::KeysOf(signature.inputs)), callable_(internal::PlanSignature(session, signature)) {
  for (const auto& [key, output] : signature.outputs) {
    if (output.index() >= 0) output_keys_.push_back(key);
  }
}

NamedTensors SignatureCall::operator()(const NamedTensors& inputs, const RunOptions& options) const {
  if (!std::ranges::equal(inputs, input_keys_, {}, &NamedTensors::value_type::first)) {
    throw InvalidArgument("the signature takes {", internal::JoinNames(input_keys_), "}, but was given {",
                          internal::JoinNames(internal::KeysOf(inputs)), "}");
  }
  std::vector<Tensor> feeds;
  feeds.reserve(inputs.size());
  for (const auto& [key, value] : inputs) feeds.push_back(value);
  std::vector<Tensor> results = callable_(feeds, options);
  NamedTensors outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.emplace_hint(outputs.end(), output_keys_[i], std::move(results[i]));
  return outputs;
}

Model Model::Load(const std::string& path, const LoadOptions& options) {
  Model model = Open(path, options);
  model.LoadWeights();
  return model;
}

Model Model::Open(const std::string& path, const LoadOptions& options) {
  return Model(internal::ModelImpl::Open(path, options));
}

void Model::LoadWeights() {
  impl_->Restore();
  Initialize();
  const int count = std::exchange(impl_->initialized, 0);
  if (count == 0) return;
  impl_->notes.push_back(
      StrCat(checkpoint().empty() ? "the model has no weights" : "the graph's saver does not cover every variable",
             ", so the initialisers of ", count, count == 1 ? " variable" : " variables", " were run"));
}

void Model::Initialize() {
  impl_->InitializeVariables();
  impl_->InitializeTables();
}

Model::Model(std::unique_ptr<internal::ModelImpl> impl) : impl_(std::move(impl)) {}
Model::Model(const std::shared_ptr<Graph>& graph, const SessionOptions& options)
    : impl_(new internal::ModelImpl{.graph = graph, .session = Session(graph, options)}) {
  Initialize();
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

const std::shared_ptr<Graph>& Model::graph() const { return impl_->graph; }
Session& Model::session() const { return impl_->session; }
const std::map<std::string, SignatureDef>& Model::signatures() const { return impl_->info.signatures; }
const std::string& Model::checkpoint() const { return impl_->checkpoint; }
const std::vector<std::string>& Model::notes() const { return impl_->notes; }
const std::vector<Variable>& Model::frozen_variables() const { return impl_->info.frozen; }

SignatureCall Model::Signature(const std::string& name) const {
  if (const auto found = signatures().find(name); found != signatures().end()) return {session(), found->second};
  throw NotFound("the model has no signature '", name, "'; it has ",
                 signatures().empty() ? "none" : internal::JoinNames(internal::KeysOf(signatures())));
}

std::vector<Tensor> Model::Run(const NamedTensors& feeds, const std::vector<std::string>& fetches,
                               const std::vector<std::string>& targets, const RunOptions& options) const {
  std::vector<Feed> fed;
  std::vector<Output> outputs;
  std::vector<Operation> operations;
  for (const auto& [name, value] : feeds) fed.push_back({graph()->output(name), value});
  for (const std::string& name : fetches) outputs.push_back(graph()->output(name));
  for (const std::string& name : targets) operations.push_back(graph()->operation(name));
  return session().Run(fed, outputs, operations, options);
}

void Model::Export(const std::string& path, const ExportOptions& options) const {
  internal::ExportModel(session(), impl_->info, path, options);
}

}  // namespace sluice
