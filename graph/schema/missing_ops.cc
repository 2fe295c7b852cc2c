// Ops that sluice lacks, and whose outputs a user feeds in their place.
#include <map>

#include "graph/schema/op_def.h"
#include "sluice/op_traits.h"

namespace sluice::internal {

Flags<Trait> TraitsOfMissingOp(std::string_view op) {
  static const std::map<std::string_view, Trait> kKnown = {
      {"IteratorGetNext", Trait::kSourceOfData},
      {"IteratorGetNextSync", Trait::kSourceOfData},
      {"MultiDeviceIteratorGetNextFromShard", Trait::kSourceOfData},
      {"OptionalGetValue", Trait::kSourceOfData},
      {"ReaderRead", Trait::kSourceOfData},
      {"ReaderReadV2", Trait::kSourceOfData},
      {"ReaderReadUpTo", Trait::kSourceOfData},
      {"ReaderReadUpToV2", Trait::kSourceOfData},
      {"QueueDequeue", Trait::kSourceOfData},
      {"QueueDequeueMany", Trait::kSourceOfData},
      {"QueueDequeueUpTo", Trait::kSourceOfData},
      {"AudioSummary", Trait::kSummary},
      {"AudioSummaryV2", Trait::kSummary},
      {"ImageSummary", Trait::kSummary},
      {"TensorSummary", Trait::kSummary},
      {"TensorSummaryV2", Trait::kSummary},
      {"EagerPyFunc", Trait::kCallsPython},
      {"PyFunc", Trait::kCallsPython},
      {"PyFuncStateless", Trait::kCallsPython},
  };
  const auto found = kKnown.find(op);
  if (found == kKnown.end()) return {};
  return {found->second};
}

}  // namespace sluice::internal
