// The program of docs/tutorial.md: it learns XOR, saves the model, and runs what it saved.
#include <sluice/sluice.h>

#include <iostream>

using namespace sluice;

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : "xor";

  Scope s;
  s.graph()->set_seed(1);
  const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, 2});
  const Output y = ops::Placeholder(s.WithName("y"), DType::kInt64, {-1});
  nn::Dense hidden(s, 16), head(s, 2);
  const Output scores = ops::Identity(s.WithName("scores"), head(ops::Tanh(s, hidden(x))));

  const Output loss = ops::Mean(s, nn::SparseCrossEntropy(s, scores, y));
  const Operation step = train::Adam(0.05).Minimize(s, loss);

  Session session(s.graph());
  session.InitializeVariables();
  const Tensor inputs = Tensor::Of<float>({0, 0, 0, 1, 1, 0, 1, 1}, {4, 2});
  const Tensor labels = Tensor::Of<int64_t>({0, 1, 1, 0});
  float last = 0;
  for (int i = 0; i < 200; ++i) last = session.Run({{x, inputs}, {y, labels}}, {loss}, {step})[0].scalar<float>();

  Export(session, folder, {.signatures = {{"serving_default", {{{"x", x}}, {{"scores", scores}}}}}});

  const auto predict = Model::Load(folder).Signature("serving_default");
  const float point[] = {1, 0};
  const Tensor answer = predict({{"x", Tensor::Borrow(point, {1, 2})}}).at("scores");
  std::cout << "loss " << last << ", and 1 xor 0 scores " << FormatValues(answer) << '\n';
  return answer.values<float>()[1] > answer.values<float>()[0] && last < 0.01 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
