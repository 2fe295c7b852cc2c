// Bringing the values in users' files to the shapes that a graph's inputs want.
#pragma once

#include <optional>
#include <string>

#include "sluice/analysis.h"

namespace sluice::internal {

class Fitter {
 public:
  // `name` and `source` are as the user wrote them, for errors.
  Fitter(const Model& model, Output input, std::string name, std::string source, bool is_image);

  // One whole value, which may get or lose a batch axis. Throws kInvalidArgument if nothing makes it fit.
  Tensor Value(const Tensor& value) const;

  // Whether the input has a batch axis, for examples like those in `batch`. If not, they go in one at a time.
  bool TakesBatches(const Tensor& batch) const;
  // Examples along a first axis: a batch for the input, or just the first for one that takes no batches. `file` is
  // where that came from, if it has one of its own.
  Tensor Batch(const Tensor& batch, const std::string& file) const;

  // What a source has to know of the input.
  const PartialShape& shape() const { return shape_; }

 private:
  // Each of these gives no tensor where it doesn't apply.
  Tensor Reshaped(const Tensor& batch, const PartialShape& example) const;
  Tensor OneHot(const Tensor& batch) const;
  Tensor Unbatched(const Tensor& value) const;
  std::string ImageRemedy(const Shape& shape) const;
  [[noreturn]] void Refuse(const std::string& what, const Shape& shape) const;

  std::string name_, source_;
  PartialShape shape_;
  bool is_image_, is_label_, names_flags_;
};

}  // namespace sluice::internal
