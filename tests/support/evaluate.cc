#include "tests/support/seeds.h"
#include "tests/support/testing.h"

namespace sluice {

Tensor Evaluate(Output output, const std::vector<Feed>& feeds, const SessionOptions& options) {
  SaveSeed(*Scope::Beside(output).graph());
  Session session(Scope::Beside(output).graph(), options);
  session.InitializeVariables();
  return session.Run(feeds, {output})[0];
}

}  // namespace sluice
