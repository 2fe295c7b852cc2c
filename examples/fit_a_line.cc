// The README's example: it fits a line, saves the model, and runs what it saved.
#include <sluice/sluice.h>

#include <cstdio>

using namespace sluice;

int main() {
  Scope s;
  const Output celsius = ops::Placeholder(s.WithName("celsius"), DType::kFloat, {-1});
  const Output measured = ops::Placeholder(s.WithName("measured"), DType::kFloat, {-1});
  const Variable slope = ops::Variable(s, 0.0F), offset = ops::Variable(s, 0.0F);
  const Output fahrenheit = celsius * slope + offset;
  const Output loss = ops::Mean(s, ops::Square(s, fahrenheit - measured));
  const Operation step = train::Adam(0.5).Minimize(s, loss);

  Session session(s.graph());
  session.InitializeVariables();
  const Tensor xs = Tensor::Of<float>({-40, 0, 10, 30}), ys = Tensor::Of<float>({-40, 32, 50, 86});
  for (int i = 0; i < 400; ++i) session.Run({{celsius, xs}, {measured, ys}}, {}, {step});
  Export(session, "thermometer", {.outputs = {ops::Identity(s.WithName("fahrenheit"), fahrenheit)}});

  const auto convert = Model::Load("thermometer").Signature();  // Planned once; callable from any thread.
  const Tensor boiling = convert({{"celsius", Tensor::Of<float>({100})}}).at("fahrenheit");
  std::printf("100 C is %.1f F\n", boiling.values<float>()[0]);
}
