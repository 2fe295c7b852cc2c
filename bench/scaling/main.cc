// How the cost of a graph grows with its size: `sluice_scaling [NODES [SHAPE...]]` compares NODES, by default a
// million, with a tenth of that. It fails if ten times the nodes cost over fifteen times the CPU time or memory.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>

#include "sluice/gradients.h"
#include "sluice/ops/control.h"
#include "sluice/ops/math.h"
#include "sluice/ops/state.h"
#include "sluice/session.h"

namespace sluice {
namespace {

using ops::Outputs;

// Calls `step` with 0, 1, 2 and so on, until the graph has so many nodes.
void Until(const Scope& s, int nodes, FunctionRef<void(int)> step) {
  for (int i = 0; s.graph()->num_operations() < nodes; ++i) step(i);
}

Output Chain(const Scope& s, Output x, int nodes) {
  Until(s, nodes, [&](int i) { x = i % 2 ? ops::Tanh(s, x) : ops::Neg(s, x); });
  return x;
}

// The terms differ, so that the optimiser can't merge them.
Output Fan(const Scope& s, Output x, int nodes) {
  Outputs terms;
  Until(s, nodes, [&](int i) { terms.push_back(ops::Mul(s, x, i + 2)); });
  return ops::AddN(s, terms);
}

Output Variables(const Scope& s, Output x, int nodes) {
  Until(s, nodes, [&](int i) { x = ops::Add(s, x, ops::Variable(s, 0.5, {.resource = i % 2 == 0})); });
  return x;
}

Output Branches(const Scope& s, Output x, int nodes) {
  const Output positive = ops::Sum(s, x) > 0;
  const auto yes = [&](const Scope& inside) -> Outputs { return {ops::Tanh(inside, x)}; };
  const auto no = [&](const Scope& inside) -> Outputs { return {ops::Neg(inside, x)}; };
  Until(s, nodes, [&](int) { x = ops::Cond(s, positive, yes, no)[0]; });
  return x;
}

Output Loops(const Scope& s, Output x, int nodes) {
  const auto goes_on = [](const Scope& inside, const Outputs& v) { return ops::Less(inside, v[0], 2); };
  const auto body = [](const Scope& inside, const Outputs& v) -> Outputs {
    return {ops::Add(inside, v[0], 1), ops::Tanh(inside, v[1])};
  };
  Until(s, nodes, [&](int) { x = ops::While(s, {0, x}, goes_on, body)[1]; });
  return x;
}

struct Form {
  std::string_view name;
  Output (*build)(const Scope&, Output, int);
};
constexpr Form kForms[] = {
    {"chain", Chain}, {"fan", Fan}, {"variables", Variables}, {"branches", Branches}, {"loops", Loops}};

constexpr std::array kColumns = {"import, s", "gradients, s", "planning, s", "run, s", "peak, MiB"};
using Costs = std::array<double, kColumns.size()>;

// Returns what `work` does, from a process of its own, so that no measurement inherits another's heap.
std::string InChild(FunctionRef<std::string()> work) {
  int ends[2];
  if (pipe(ends) != 0) throw Internal("there is no pipe to be had");
  const pid_t child = fork();
  if (child == 0) {
    const std::string result = work();
    std::FILE* out = fdopen(ends[1], "w");
    _exit(std::fwrite(result.data(), 1, result.size(), out) != result.size() || std::fclose(out) != 0);
  }
  close(ends[1]);
  std::string result;
  char buffer[1 << 16];
  for (ssize_t count; (count = read(ends[0], buffer, sizeof buffer)) > 0;) result.append(buffer, count);
  close(ends[0]);
  int status = 1;
  waitpid(child, &status, 0);
  if (status != 0) throw Internal("a measurement failed, with the status ", status);
  return result;
}

Costs Measure(const Form& form, int nodes) {
  const std::string graph_def = InChild([&] {
    const Scope s;
    ops::Identity(s.WithName("y"), form.build(s, ops::Placeholder(s.WithName("x"), DType::kFloat, {4}), nodes));
    return s.graph()->ToGraphDef();
  });
  const std::string bytes = InChild([&] {
    Costs costs;
    std::clock_t start = std::clock();
    const auto lap = [&] {
      const std::clock_t now = std::clock();
      return static_cast<double>(now - std::exchange(start, now)) / CLOCKS_PER_SEC;
    };
    const Scope s(Graph::FromGraphDef(graph_def));
    costs[0] = lap();
    const Output x = s.graph()->output("x"), y = s.graph()->output("y"), slope = Gradients(s, {y}, {x})[0];
    costs[1] = lap();
    Session session(s.graph(), {.threads = 1, .gpu = {.use = GpuOptions::Use::kNever}});
    session.InitializeVariables();
    const Callable run = session.Prepare({x}, {y, slope});
    costs[2] = lap();
    run({Tensor::Of({0.1F, 0.2F, 0.3F, 0.4F})});
    costs[3] = lap();
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    costs[4] = static_cast<double>(usage.ru_maxrss) / 1024;
    return std::string(reinterpret_cast<const char*>(costs.data()), sizeof costs);
  });
  Costs costs;
  bytes.copy(reinterpret_cast<char*>(costs.data()), sizeof costs);
  return costs;
}

bool IsLinear(const Form& form, int nodes) {
  const Costs small = Measure(form, nodes / 10), large = Measure(form, nodes);
  bool linear = true;
  for (size_t i = 0; i < kColumns.size(); ++i) {
    std::printf("%-10s %-13s %10.3f %10.3f %6.1f\n", form.name.data(), kColumns[i], small[i], large[i],
                large[i] / small[i]);
    linear = linear && large[i] <= 15 * small[i];
  }
  std::fflush(stdout);
  return linear;
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  const int nodes = argc > 1 ? std::atoi(argv[1]) : 1'000'000;
  const std::vector<std::string_view> wanted(argv + std::min(argc, 2), argv + argc);
  std::printf("%-24s %10d %10d %6s\n", "nodes", nodes / 10, nodes, "ratio");
  bool linear = true;
  for (const sluice::Form& form : sluice::kForms) {
    if (wanted.empty() || std::ranges::count(wanted, form.name)) linear &= sluice::IsLinear(form, nodes);
  }
  return linear ? 0 : 1;
}
