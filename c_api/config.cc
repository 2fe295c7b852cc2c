#include "c_api/config.h"

#include <algorithm>

#include "io/message.h"
#include "sluice/proto/config.pb.h"

namespace sluice::internal {

SessionOptions SessionOptionsFromProto(std::string_view bytes) {
  proto::ConfigProto config;
  if (!TryParseBinary(bytes, config)) throw InvalidArgument("the session's config is not a serialized ConfigProto");
  const auto cpus = config.device_count().find("CPU");
  // One pool does all the work, so the count of inter-op threads has nothing to size.
  return {.threads = std::max(0, config.intra_op_parallelism_threads()),
          .cpu_devices = cpus == config.device_count().end() ? 1 : cpus->second,
          .allow_soft_placement = config.allow_soft_placement(),
          .log_device_placement = config.log_device_placement(),
          .timeout = std::chrono::milliseconds(config.operation_timeout_in_ms())};
}

RunOptions RunOptionsFromProto(std::string_view bytes) {
  proto::RunOptions options;
  if (!TryParseBinary(bytes, options)) throw InvalidArgument("the run's options are not a serialized RunOptions");
  return {.timeout = std::chrono::milliseconds(options.timeout_in_ms()),
          .partition_graphs = options.output_partition_graphs(),
          .profile = options.trace_level() != proto::RunOptions::NO_TRACE};
}

std::string RunMetadataToProto(const RunMetadata& metadata) {
  proto::RunMetadata message;
  for (const auto& [device, graph] : metadata.partition_graphs) message.add_partition_graphs()->ParseFromString(graph);
  for (const auto& [device, peak] : metadata.peak_bytes) {
    proto::DeviceStepStats& stats = *message.mutable_step_stats()->add_dev_stats();
    stats.set_device(device);
    proto::NodeExecStats& whole_run = *stats.add_node_stats();
    whole_run.set_node_name("_run");
    whole_run.add_memory()->set_peak_bytes(static_cast<int64_t>(peak));
    for (const RunMetadata::NodeTime& node : metadata.node_times) {
      if (node.device != device) continue;
      proto::NodeExecStats& entry = *stats.add_node_stats();
      entry.set_node_name(node.name);
      entry.set_timeline_label(StrCat(node.name, " = ", node.op, "()"));
      entry.set_all_end_rel_nanos(node.time.count());
      entry.set_all_end_rel_micros(node.time.count() / 1000);
    }
  }
  return ToBinary(message);
}

}  // namespace sluice::internal
