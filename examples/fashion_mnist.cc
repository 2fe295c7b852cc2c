// Trains a small convolutional net on Fashion-MNIST, and saves it with a few images to try it on.
// Usage: fashion_mnist [FOLDER]
#include "fashion.h"

using namespace sluice;

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : "fashion";
  const Fashion training("train"), test("t10k");

  Scope s;
  s.graph()->set_seed(1);
  const Output images = ops::Placeholder(s.WithName("images"), DType::kFloat, {-1, 28, 28});
  nn::Conv2D first(s, 16, {3, 3}, {.activation = ops::Relu}), second(s, 32, {3, 3}, {.activation = ops::Relu});
  nn::Dense hidden(s, 128, {.activation = ops::Relu}), head(s, 10);
  const Output features = ops::MaxPool(s, second(ops::MaxPool(s, first(ops::ExpandDims(s, images / 255, -1)))));
  const Output logits = head(hidden(nn::Flatten(s, features)));
  const Tensor names = Tensor::Of<String>(
      {"T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"});
  const Output garment = ops::Gather(s.WithName("garment"), names, ops::ArgMax(s, logits, 1));

  const auto report = [](int64_t step, const std::vector<MetricValue>& metrics) {
    std::printf("step %4ld: test loss %.4f, test accuracy %.2f%%\n", step, metrics[0].value, 100 * metrics[1].value);
    std::fflush(stdout);
  };
  Model model(s.graph());
  train::Trainer trainer(model, {.data = {{images, training.images}}, .batch = 100},
                         {.output = logits,
                          .labels = training.labels,
                          .loss_fn = train::LossFunction::kSoftmax,
                          .aggregation = Aggregation::kAccumulateN,
                          .epochs = 2,
                          .val_data = {{images, test.images}},
                          .val_labels = test.labels,
                          .on_validation = report});
  trainer.Run();

  model.Export(folder + "/model",
               {.signatures = {{"serving_default", {{{"images", images}}, {{"garment", garment}}}}}});
  WriteNpy(folder + "/samples.npy", ReadTensor(test.images).Rows(0, 8));
  const Output truth = ops::Gather(s, names, ReadTensor(test.labels, {.dtype = DType::kInt64}).Rows(0, 8));
  std::printf("saved %s/model, and in samples.npy %s\n", folder.c_str(),
              FormatValues(model.session().Run({}, {truth})[0]).c_str());
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
