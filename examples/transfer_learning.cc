// Transfer learning from a frozen graph. A net learns to tell ten garments apart and is frozen to a GraphDef. That file
// then gets a new head, which learns a new question from only 60 examples: is this worn on the upper body, the legs or
// whole body, the feet, or carried? The same head on an untrained net shows what was gained.
// Usage: transfer_learning [FOLDER]
#include "fashion.h"

using namespace sluice;

constexpr int kFew = 60;

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : "transfer";
  const Fashion training("train"), test("t10k");

  Scope s;
  s.graph()->set_seed(1);
  const Output images = ops::Placeholder(s.WithName("images"), DType::kFloat, {-1, 28, 28});
  nn::Conv2D convolution(s, 16, {5, 5}, {.activation = ops::Relu, .strides = {2, 2}});
  const Output flat = nn::Flatten(s, convolution(ops::ExpandDims(s, images / 255, -1)));
  const Output features = ops::Relu(s.WithName("features"), nn::Dense(s, 64)(flat));

  Model base(s.graph());
  base.Export(folder + "/untrained.pb", {.outputs = {features}, .freeze = true});
  train::Trainer(base, {.data = {{images, training.images}}, .batch = 100},
                 {.output = features, .labels = training.labels, .new_head = 10, .lr = 2e-3})
      .Run();
  base.Export(folder + "/trained.pb", {.outputs = {features}, .freeze = true});

  const Tensor photos = ReadTensor(test.images);
  Tensor worn_on = ReadTensor(test.labels, {.dtype = DType::kInt64});
  for (int64_t& label : worn_on.mutable_values<int64_t>()) label = std::array{0, 1, 0, 1, 0, 2, 0, 2, 3, 2}[label];
  for (const char* name : {"untrained", "trained"}) {
    Model model = Model::Load(StrCat(folder, '/', name, ".pb"));
    train::Trainer(model, {.data = {{"images", photos.Rows(0, kFew)}}, .batch = kFew},
                   {.output = "features", .labels = worn_on.Rows(0, kFew), .new_head = 4, .lr = 1e-2, .steps = 300})
        .Run();
    const ModelInputs rest = {
        .data = {{"images", photos.Rows(kFew, photos.dim(0))}, {"labels", worn_on.Rows(kFew, photos.dim(0))}}};
    std::printf("a new head on the %s net, from %d examples: %.1f%% right\n", name, kFew,
                100 * model.Evaluate(rest, {.metric = {"accuracy"}}).metrics[0].value);
  }
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
