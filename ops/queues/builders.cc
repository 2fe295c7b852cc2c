#include <algorithm>

#include "sluice/ops/containers.h"

namespace sluice::ops {

Queue::Queue(const Scope& s, std::vector<DType> types, const QueueOptions& options) : types_(std::move(types)) {
  const bool shuffles = options.shuffle_among >= 0;
  Attrs attrs = shuffles ? s.Seeds().Set("min_after_dequeue", options.shuffle_among) : Attrs();
  attrs.Set("component_types", types_).Set("shapes", options.shapes).Set("capacity", options.capacity);
  const bool pads = !std::ranges::all_of(options.shapes, &PartialShape::IsFullyKnown);
  const char* in_order = pads ? "PaddingFIFOQueueV2" : "FIFOQueueV2";
  handle_ = s.OutsideControlFlow().Apply(shuffles ? "RandomShuffleQueueV2" : in_order, {}, attrs);
}

Operation Queue::Put(const Scope& s, std::string_view op, const InputList& values) const {
  if (values.size() != types_.size())
    throw InvalidArgument("the queue takes ", types_.size(), " tensors, not ", values.size());
  InputList inputs = {handle_};
  for (size_t i = 0; i < values.size(); ++i) inputs.emplace_back(s.Unnamed().Resolve(values[i], types_[i]));
  return s.Add(op, inputs, {{"Tcomponents", types_}});
}

Operation Queue::Enqueue(const Scope& s, const InputList& tuple) const { return Put(s, "QueueEnqueueV2", tuple); }
Operation Queue::EnqueueMany(const Scope& s, const InputList& batch) const {
  return Put(s, "QueueEnqueueManyV2", batch);
}
std::vector<Output> Queue::Dequeue(const Scope& s) const {
  return s.Add("QueueDequeueV2", {handle_}, {{"component_types", types_}}).outputs();
}
std::vector<Output> Queue::DequeueMany(const Scope& s, const Input& count) const {
  return s.Add("QueueDequeueManyV2", {handle_, count}, {{"component_types", types_}}).outputs();
}
Output Queue::Size(const Scope& s) const { return s.Apply("QueueSizeV2", {handle_}); }
Operation Queue::Close(const Scope& s) const { return s.Add("QueueCloseV2", {handle_}); }

}  // namespace sluice::ops
