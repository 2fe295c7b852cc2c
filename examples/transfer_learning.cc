// Transfer learning from an imported graph. A net learns to tell ten garments apart and is frozen to a GraphDef. That
// file is then imported into a new graph, where a new head learns a new question from only 60 examples: is this worn on
// the upper body, the legs or whole body, the feet, or carried? The same head on an untrained net shows what was
// gained. Usage: transfer_learning [FOLDER]
#include <fstream>
#include <sstream>

#include "fashion.h"

using namespace sluice;

namespace {

constexpr int kBatch = 100, kFewExamples = 60;

// Writes a frozen graph from "images" to "features", after `steps` steps of training.
void WriteBase(const std::string& path, const Dataset& data, int steps) {
  Scope s;
  s.graph()->set_seed(1);
  const Output images = ops::Placeholder(s.WithName("images"), DType::kFloat, {-1, 28, 28});
  const Output labels = ops::Placeholder(s.WithName("labels"), DType::kInt64, {-1});
  nn::Conv2D convolution(s, 16, {5, 5}, {.activation = ops::Relu, .strides = {2, 2}});
  nn::Dense hidden(s, 64), head(s, 10);
  const Output features =
      ops::Relu(s.WithName("features"), hidden(nn::Flatten(s, convolution(ops::ExpandDims(s, images / 255, -1)))));
  const Operation step = train::Adam(2e-3).Minimize(s, ops::Mean(s, nn::SparseCrossEntropy(s, head(features), labels)));

  Session session(s.graph());
  session.InitializeVariables();
  for (int i = 0; i < steps; ++i) {
    const std::vector<Tensor> batch = data.Batch(int64_t{i} * kBatch, kBatch);
    session.Run({{images, batch[0]}, {labels, batch[1]}}, {}, {step});
  }
  Export(session, path, {.outputs = {features}, .freeze = true});
}

// Trains a new head on the graph in `path`, and returns its accuracy on `test`.
float TrainHead(const std::string& path, const std::vector<Tensor>& few, const std::vector<Tensor>& test) {
  Scope s;
  s.graph()->set_seed(1);
  const Output photos = ops::Placeholder(s.WithName("photos"), DType::kFloat, {-1, 28, 28});
  const Output garment = ops::Placeholder(s.WithName("garment"), DType::kInt64, {-1});
  const Output worn_on = ops::Gather(s, {0, 1, 0, 1, 0, 2, 0, 2, 3, 2}, garment);

  std::ostringstream graph_def;
  graph_def << std::ifstream(path, std::ios::binary).rdbuf();
  s.Import(graph_def.str(), {.prefix = "base", .input_map = {{"images", photos}}});

  const Output logits = nn::Dense(s, 4)(s.graph()->output("base/features"));
  const Operation step = train::Adam(1e-2).Minimize(s, ops::Mean(s, nn::SparseCrossEntropy(s, logits, worn_on)));
  const train::Metric accuracy = train::AccuracyMetric(s, logits, worn_on);

  Session session(s.graph());
  session.InitializeVariables();
  for (int i = 0; i < 300; ++i) session.Run({{photos, few[0]}, {garment, few[1]}}, {}, {step});
  session.Run({{photos, test[0]}, {garment, test[1]}}, {}, {accuracy.update});
  return session.Run({}, {accuracy.value})[0].scalar<float>();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : "transfer";
  const Dataset training = ReadFashion("train"), test = ReadFashion("t10k");
  const std::vector<Tensor> few = test.Batch(0, kFewExamples), rest = test.Batch(kFewExamples, test.size());

  WriteBase(folder + "/untrained.pb", training, 0);
  WriteBase(folder + "/trained.pb", training, static_cast<int>(training.size() / kBatch));
  for (const char* base : {"untrained", "trained"}) {
    std::printf("a new head on the %s net, from %d examples: %.1f%% right\n", base, kFewExamples,
                100 * TrainHead(StrCat(folder, '/', base, ".pb"), few, rest));
  }
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
