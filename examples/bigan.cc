// A BiGAN on Fashion-MNIST. A generator and an encoder learn together to fool a critic of (image, code) pairs, and so
// come to invert each other. One Adam trains both sides.
// Usage: bigan [OUT.png] [STEPS]
#include "fashion.h"

using namespace sluice;

namespace {

constexpr int kPixels = 28 * 28, kCode = 16, kWidth = 256, kBatch = 96, kColumns = 16;

// Two hidden layers and a linear one. Batch norm keeps the generator and the encoder from collapsing to one answer, and
// dropout keeps the critic from winning outright.
class Network {
 public:
  Network(const Scope& s, int outputs, bool is_critic)
      : s_(s),
        is_critic_(is_critic),
        first_(s, kWidth),
        second_(s, kWidth),
        last_(s, outputs),
        first_norm_(s),
        second_norm_(s) {}

  Output operator()(Output x) { return last_(Activate(second_(Activate(first_(x), first_norm_)), second_norm_)); }

 private:
  Output Activate(Output x, nn::BatchNorm& norm) {
    return ops::LeakyRelu(s_, is_critic_ ? nn::Dropout(s_, x, 0.2, true) : norm(x, true));
  }

  Scope s_;
  bool is_critic_;
  nn::Dense first_, second_, last_;
  nn::BatchNorm first_norm_, second_norm_;
};

// One picture of all the images, in rows of kColumns.
Output Mosaic(const Scope& s, Output images) {
  const Output rows = ops::Transpose(s, ops::Reshape(s, images, {-1, kColumns, 28, 28}), {0, 2, 1, 3});
  return ops::Reshape(s, rows, {-1, kColumns * 28});
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string picture = argc > 1 ? argv[1] : "bigan.png";
  const int steps = argc > 2 ? std::atoi(argv[2]) : 4000;
  const Dataset training({DataSource::Open(Fashion("train").images, {.dtype = DType::kFloat})});
  const Tensor unseen = ReadTensor(Fashion("t10k").images, {.dtype = DType::kFloat}).Rows(0, kBatch);

  Scope s;
  s.graph()->set_seed(1);
  Network generator(s.Nested("generator"), kPixels, false), encoder(s.Nested("encoder"), kCode, false);
  Network critic(s.Nested("critic"), 1, true);
  const auto generate = [&](Output code) { return ops::Sigmoid(s, generator(code)); };
  const auto judge = [&](Output image, Output code) { return critic(ops::Concat(s, {image - 0.3, code}, 1)); };
  const auto loss = [&](Output verdict, double label) {
    return ops::Mean(s, nn::SigmoidCrossEntropy(s, verdict, label));
  };

  const Output images = ops::Placeholder(s.WithName("images"), DType::kFloat, {kBatch, 28, 28});
  const Output real = nn::Flatten(s, images / 255), noise = ops::RandomStandardNormal(s, {kBatch, kCode});
  const Output fake = generate(noise), code = encoder(real), rebuilt = generate(code);
  const Output on_real = judge(real, code), on_fake = judge(fake, noise);
  const Output critic_loss = loss(on_real, 1) + loss(on_fake, 0), pair_loss = loss(on_real, 0) + loss(on_fake, 1);

  std::vector<Variable> of_critic, of_pair;
  for (const Variable& variable : s.graph()->trainable_variables()) {
    (variable.name().starts_with("critic/") ? of_critic : of_pair).push_back(variable);
  }
  train::Adam adam(5e-4, {.beta1 = 0.5});
  const Operation train_critic = adam.Minimize(s, critic_loss, {.variables = of_critic});
  const Operation train_pair = adam.Minimize(s, pair_loss, {.variables = of_pair});

  // Nothing trains on this error. It falls below that of rebuilding another image only if the codes mean something.
  const auto error_of = [&](Output guess) { return ops::Mean(s, nn::SquaredError(s, guess, real)); };
  const Output own_error = error_of(rebuilt), other_error = error_of(ops::Reverse(s, rebuilt, Dims{0}));

  Session session(s.graph());
  session.InitializeVariables();
  const int64_t batches = training.size() / kBatch;
  Dataset shuffled = training;
  for (int step = 0; step < steps; ++step) {
    if (step % batches == 0) shuffled = training.Shuffled(step);
    const std::vector<Feed> feeds = {{images, shuffled.Batch(step % batches * kBatch, kBatch)[0]}};
    session.Run(feeds, {}, {train_critic});
    session.Run(feeds, {}, {train_pair});
    if (step % 1000 != 0 && step != steps - 1) continue;
    const std::vector<Tensor> errors = session.Run({{images, unseen}}, {own_error, other_error});
    std::printf("step %5d: a test image is %.4f from its own rebuilding, and %.4f from another's\n", step,
                errors[0].scalar<float>(), errors[1].scalar<float>());
    std::fflush(stdout);
  }

  const auto rows = [&](Output all, int count) { return ops::Slice(s, all, {0, 0}, {count * kColumns, kPixels}); };
  WriteImage(picture, session.Run({{images, unseen}},
                                  {Mosaic(s, ops::Concat(s, {rows(fake, 6), rows(real, 1), rows(rebuilt, 1)}, 0))})[0]);
  std::printf("wrote %s: six rows of samples, a row of test images, and those images rebuilt\n", picture.c_str());
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
