#include <google/protobuf/stubs/common.h>

#include "kernels/vector/instructions.h"
#include "session/compiler/placement/gpu_loader.h"
#include "session/runtime/card_check.h"
#include "sluice/inspect.h"

namespace sluice {
namespace {

Machine::Gpu Try(const internal::Card& card) {
  Machine::Gpu gpu{.number = card.number,
                   .name = card.name,
                   .compute_capability = StrCat(card.major, '.', card.minor),
                   .free_bytes = card.free_bytes,
                   .total_bytes = card.total_bytes};
  try {
    internal::LoadGpuModule().Open(card, {});
    internal::CheckCard(card, {});
  } catch (const Error& error) {
    gpu.problem = error.message();
  }
  return gpu;
}

std::string ProtobufVersion() {
  return StrCat(GOOGLE_PROTOBUF_VERSION / 1000000, '.', GOOGLE_PROTOBUF_VERSION / 1000 % 1000);
}

}  // namespace

Machine DescribeMachine() {
  Machine machine{.threads = ThreadPool(0).size(),
                  .vector_instructions = internal::VectorInstructions(),
                  .versions = {{"sluice", SLUICE_VERSION}, {"protobuf", ProtobufVersion()}}};
  try {
    for (const internal::Card& card : internal::FindCards()) machine.gpus.push_back(Try(card));
  } catch (const Error& error) {
    machine.gpu_problem = error.message();
  }
  try {
    for (const auto& [name, version] : internal::LoadGpuModule().Versions())
      machine.versions.emplace_back(name, version);
  } catch (const Error& error) {
    machine.versions.emplace_back("GPU module", error.message());
  }
  return machine;
}

}  // namespace sluice
