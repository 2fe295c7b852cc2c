// Compares a symbolic gradient with central differences, one element at a time.
#include "sluice/gradient_check.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/node.h"
#include "sluice/ops/state.h"

namespace sluice {
namespace {

// All the elements of all the tensors, end to end.
std::vector<double> Flatten(const std::vector<Tensor>& tensors) {
  std::vector<double> flat;
  for (const Tensor& tensor : tensors) {
    const Tensor wide = tensor.Cast(DType::kDouble);
    flat.insert(flat.end(), wide.values<double>().begin(), wide.values<double>().end());
  }
  return flat;
}

Tensor WithElement(const Tensor& tensor, int64_t i, double value) {
  Tensor wide = tensor.Cast(DType::kDouble).Clone();
  wide.mutable_values<double>()[i] = value;
  return wide.Cast(tensor.dtype());
}

// Runs the graph at a point, which may give values to variables as well as to tensors.
class Probe {
 public:
  Probe(const Scope& s, std::vector<Feed> others) : session_(s.graph()), others_(std::move(others)) {
    session_.InitializeVariables();
  }

  std::vector<Tensor> Run(const std::vector<Feed>& point, const std::vector<Output>& fetches) {
    std::vector<Feed> feeds = others_;
    for (const Feed& feed : point) {
      if (internal::IsVariable(internal::NodeOf(feed.output))) {
        session_.SetVariable({feed.output}, feed.value);
      } else {
        feeds.push_back(feed);
      }
    }
    return session_.Run(feeds, fetches);
  }

 private:
  Session session_;
  std::vector<Feed> others_;
};

}  // namespace

double GradientError(const Scope& s, const std::vector<Output>& ys, const std::vector<Feed>& at,
                     const GradientCheckOptions& options) {
  std::vector<Output> xs, seeds;
  for (const Feed& feed : at) {
    if (!IsFloating(feed.value.dtype()))
      throw InvalidArgument("the value for '", feed.output.name(), "' must be real floats");
    xs.push_back(feed.output);
  }
  for (const Output y : ys) seeds.push_back(ops::Placeholder(s.Unnamed(), y.dtype(), y.shape()));
  const std::vector<Output> gradients = Gradients(s, ys, xs, {.aggregation = options.aggregation, .grad_ys = seeds});
  Probe probe(s, options.other_feeds);

  // One row of the symbolic Jacobian for each element of the ys.
  std::vector<Feed> seeded = at;
  const std::vector<Tensor> values = probe.Run(at, ys);
  for (size_t i = 0; i < ys.size(); ++i)
    seeded.push_back({seeds[i], Tensor::Zeros(values[i].dtype(), values[i].shape())});
  std::vector<std::vector<double>> rows;
  for (Feed& seed : std::span(seeded).subspan(at.size())) {
    const Tensor zeros = seed.value;
    for (int64_t i = 0; i < zeros.size(); ++i) {
      seed.value = WithElement(zeros, i, 1);
      const std::vector<Tensor> row = probe.Run(seeded, gradients);
      for (size_t x = 0; x < at.size(); ++x) {
        if (row[x].shape() == at[x].value.shape()) continue;
        throw InvalidArgument("'", xs[x].name(), "' has shape ", at[x].value.shape(), ", but its gradient has shape ",
                              row[x].shape());
      }
      rows.push_back(Flatten(row));
    }
    seed.value = zeros;
  }

  // One column of the numeric one for each element of the xs.
  double worst = 0;
  size_t column = 0;
  std::vector<Feed> moved = at;
  for (Feed& feed : moved) {
    const Tensor centre = feed.value;
    const std::vector<double> x = Flatten({centre});
    // About the cube root of the type's precision, where a central difference errs least.
    const double best_delta = centre.dtype() == DType::kDouble ? 1e-6 : 0x1p-8;
    const double delta = options.delta > 0 ? options.delta : best_delta;
    for (int64_t i = 0; i < centre.size(); ++i, ++column) {
      const auto y_at = [&](double value) {
        feed.value = WithElement(centre, i, value);
        return Flatten(probe.Run(moved, ys));
      };
      const std::vector<double> above = y_at(x[i] + delta), below = y_at(x[i] - delta);
      if (above.size() != rows.size() || below.size() != rows.size())
        throw InvalidArgument("the ys change size near this point");
      for (size_t row = 0; row < rows.size(); ++row) {
        const double numeric = (above[row] - below[row]) / (2 * delta);
        const double error = std::abs(numeric - rows[row][column]) / std::max(1.0, std::abs(numeric));
        worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
      }
    }
    feed.value = centre;
  }
  return worst;
}

}  // namespace sluice
