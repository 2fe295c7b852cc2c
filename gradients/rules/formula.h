// What the gradients of the math and array ops are written with.
#pragma once

#include "sluice/gradients.h"

namespace sluice::internal {

// A tensor whose operators add their nodes in a gradient's scope, so that a derivative reads like its formula.
class Term {
 public:
  Term(const GradientContext& g, Output output) : scope_(&g.scope()), output_(output) {}

  const Scope& scope() const { return *scope_; }
  Output output() const { return output_; }
  DType dtype() const { return output_.dtype(); }
  operator Input() const { return output_; }
  operator Gradient() const { return output_; }

  // `op` applied to this, and then to `others`.
  Term Op(std::string_view op, const InputList& others = {}, Attrs attrs = {}) const;
  // This where `condition` holds, and zero elsewhere.
  Term Where(const Input& condition) const;
  // Adds no node if it has that type already.
  Term As(DType dtype) const;
  // Adds no node for a real type.
  Term Conj() const { return IsComplex(dtype()) ? Op("Conj") : *this; }

  Term operator-() const { return Op("Neg"); }
  Term operator+(const Input& y) const { return Op("Add", {y}); }
  Term operator-(const Input& y) const { return Op("Sub", {y}); }
  Term operator*(const Input& y) const { return Op("Mul", {y}); }
  Term operator/(const Input& y) const { return Op("RealDiv", {y}); }
  friend Term operator-(double x, const Term& y) { return y.Apply("Sub", {x, y}); }

 private:
  Term Apply(std::string_view op, const InputList& inputs, Attrs attrs = {}) const;

  const Scope* scope_;
  Output output_;
};

// Sums `gradient` over the axes along which `x` was stretched when it was broadcast with `other`.
Output Unbroadcast(const GradientContext& g, Output gradient, Output x, Output other);

// The int32 size of `x` along `axis`, a scalar that may be negative.
Output SizeAlong(const GradientContext& g, Output x, const Input& axis);

// Those of `names` that the node has. A gradient op often takes the attributes of its forward op.
Attrs CopyAttrs(const GradientContext& g, std::initializer_list<std::string_view> names);

// The gradient function of an op that has a derivative which TensorFlow's ops can't express. It throws kNotFound, where
// a mark of no gradient would give a silent zero.
void RefuseGradient(GradientContext& g);

// Throws kUnimplemented for complex numbers, for the formulas that lack the conjugates which those need.
void RequireReal(const GradientContext& g);

}  // namespace sluice::internal
