// Random numbers count as constants, but for gamma samples, which move with their parameter (Figurnov and others,
// "Implicit reparameterization gradients").
#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"

namespace sluice::internal {
namespace {

void GammaGrad(GradientContext& g) {
  const int alpha = g.num_inputs() - 1;
  const Term each = Term(g, g.input(alpha)).Op("RandomGammaGrad", {g.output(0)}) * g.upstream(0);
  g.set(alpha, Unbroadcast(g, each.output(), g.input(alpha), g.output(0)));
}

}  // namespace

void RegisterRandomGradients(GradientRegistry& registry) {
  for (const char* op : {"RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3"})
    registry.Add(op, GammaGrad);
  for (const char* op : {"RandomShuffle", "StatelessShuffle"}) registry.Add(op, RefuseGradient);
  registry.NoGradient({"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "Multinomial",
                       "RandomPoisson", "RandomPoissonV2", "StatelessRandomPoisson", "StatelessMultinomial",
                       "StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", "StatelessRandomGetAlg",
                       "RngReadAndSkip", "ComputeAccidentalHits"});
  for (const char* kind :
       {"RandomUniform", "RandomNormal", "TruncatedNormal", "RandomUniformInt", "RandomUniformFullInt"}) {
    registry.NoGradient({StrCat("Stateless", kind), StrCat("Stateless", kind, "V2")});
  }
  for (const char* kind : {"All", "Uniform", "LogUniform", "FixedUnigram"})
    registry.NoGradient({StrCat(kind, "CandidateSampler")});
}

}  // namespace sluice::internal
