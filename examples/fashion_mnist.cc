// Trains a small convolutional net on Fashion-MNIST, and saves it with a few images to try it on.
// Usage: fashion_mnist [FOLDER]
#include "fashion.h"

using namespace sluice;

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : "fashion";
  constexpr int kEpochs = 2, kBatch = 100;
  const Dataset training = ReadFashion("train"), test = ReadFashion("t10k");

  Scope s;
  s.graph()->set_seed(1);
  const Output images = ops::Placeholder(s.WithName("images"), DType::kFloat, {-1, 28, 28});
  const Output labels = ops::Placeholder(s.WithName("labels"), DType::kInt64, {-1});

  nn::Conv2D first(s, 16, {3, 3}, {.activation = ops::Relu}), second(s, 32, {3, 3}, {.activation = ops::Relu});
  nn::Dense hidden(s, 128, {.activation = ops::Relu}), head(s, 10);
  const Output features = ops::MaxPool(s, second(ops::MaxPool(s, first(ops::ExpandDims(s, images / 255, -1)))));
  const Output logits = head(hidden(nn::Flatten(s, features)));

  const Output loss = ops::Mean(s.WithName("loss"), nn::SparseCrossEntropy(s, logits, labels));
  const Operation step = train::Adam(1e-3).Minimize(s, loss, {.aggregation = Aggregation::kAccumulateN});
  const train::Metric mean_loss = train::MeanMetric(s, loss), accuracy = train::AccuracyMetric(s, logits, labels);
  const Tensor names = Tensor::Of<String>(
      {"T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"});
  const Output garment = ops::Gather(s.WithName("garment"), names, ops::ArgMax(s, logits, 1));

  Session session(s.graph());
  session.InitializeVariables();
  const auto pass_over = [&](const Dataset& data, const std::vector<Operation>& targets) {
    for (int64_t at = 0; at < data.size(); at += kBatch) {
      const std::vector<Tensor> batch = data.Batch(at, kBatch);
      session.Run({{images, batch[0]}, {labels, batch[1]}}, {}, targets);
    }
  };
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    session.Run({}, {}, {mean_loss.reset, accuracy.reset});
    pass_over(training.Shuffled(epoch), {step, mean_loss.update});
    pass_over(test, {accuracy.update});
    const std::vector<Tensor> figures = session.Run({}, {mean_loss.value, accuracy.value});
    std::printf("epoch %d: training loss %.4f, test accuracy %.2f%%\n", epoch, figures[0].scalar<float>(),
                100 * figures[1].scalar<float>());
    std::fflush(stdout);
  }

  Export(session, folder + "/model",
         {.signatures = {{"serving_default", {{{"images", images}}, {{"garment", garment}}}}}});
  const std::vector<Tensor> samples = test.Batch(0, 8);
  WriteNpy(folder + "/samples.npy", samples[0]);
  const Tensor truth = session.Run({}, {ops::Gather(s, names, samples[1])})[0];
  std::printf("saved %s/model, and in samples.npy %s\n", folder.c_str(), FormatValues(truth).c_str());
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
