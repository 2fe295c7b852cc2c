// The update rules, written once for every kind of number V: the CPU's vectors and doubles, and a GPU's scalars.
// It is included inside a namespace that has Constant, Root, Power, Within, DivideUnlessZero and ForEach for them, with
// SLUICE_RULE and SLUICE_INLINE_LAMBDA defined as the qualifiers of functions and lambdas.

template <typename V, typename S, typename T>
SLUICE_RULE void Adam(const HyperparametersOf<S>& h, const UpdateSpan<T>& span) {
  const V rate = Constant<V>(h.lr * std::sqrt(1 - h.beta2_power) / (1 - h.beta1_power)),
          epsilon = Constant<V>(h.epsilon);
  const V m_rate = Constant<V>(1 - h.beta1), v_rate = Constant<V>(1 - h.beta2);
  ForEach<0, 1, 2>(span, [&, nesterov = h.use_nesterov](V g, V& var, V& m, V& v) SLUICE_INLINE_LAMBDA {
    m = m + (g - m) * m_rate;
    v = v + (g * g - v) * v_rate;
    var = var - (nesterov ? m + (g - m) * m_rate : m) * rate / (Root(v) + epsilon);
  });
}

// The larger of two numbers that aren't negative.
template <typename V>
SLUICE_RULE V Greatest(V a, V b) {
  return b + (a - Within(a, b));
}

// Adam, but dividing by the largest second moment so far.
template <typename V, typename S, typename T>
SLUICE_RULE void Amsgrad(const HyperparametersOf<S>& h, const UpdateSpan<T>& span) {
  const V rate = Constant<V>(h.lr * std::sqrt(1 - h.beta2_power) / (1 - h.beta1_power));
  const V epsilon = Constant<V>(h.epsilon), m_rate = Constant<V>(1 - h.beta1), v_rate = Constant<V>(1 - h.beta2);
  ForEach<0, 1, 2, 3>(span, [&](V g, V& var, V& m, V& v, V& vhat) SLUICE_INLINE_LAMBDA {
    m = m + (g - m) * m_rate;
    v = v + (g * g - v) * v_rate;
    vhat = Greatest(v, vhat);
    var = var - m * rate / (Root(vhat) + epsilon);
  });
}

template <typename V, typename S, typename T>
SLUICE_RULE void AdaMax(const HyperparametersOf<S>& h, const UpdateSpan<T>& span) {
  const V rate = Constant<V>(h.lr / (1 - h.beta1_power)), epsilon = Constant<V>(h.epsilon);
  const V m_rate = Constant<V>(1 - h.beta1), beta2 = Constant<V>(h.beta2);
  ForEach<0, 1, 2>(span, [&](V g, V& var, V& m, V& v) SLUICE_INLINE_LAMBDA {
    m = m + (g - m) * m_rate;
    v = Greatest(Root(g * g), v * beta2);
    var = var - m * rate / (v + epsilon);
  });
}

// A step of descent, and then the shrinking that the L1 and L2 penalties ask for.
template <typename V, typename S>
SLUICE_RULE V Proximal(const HyperparametersOf<S>& h, V var, V g, V rate) {
  const V moved = var - g * rate;
  return (moved - Within(moved, rate * Constant<V>(h.l1))) / (Constant<V>(1) + rate * Constant<V>(h.l2));
}

template <typename V, typename S, typename T>
SLUICE_RULE void Ftrl(const HyperparametersOf<S>& h, const UpdateSpan<T>& span) {
  const S factor = h.multiply_linear_by_lr ? h.lr : 1;  // On `linear`, and so on all that meets it.
  const V gain = Constant<V>(factor), over_lr = Constant<V>(h.multiply_linear_by_lr ? 1 : 1 / h.lr);
  const V l1 = Constant<V>(h.l1 * factor), twice_l2 = Constant<V>(2 * h.l2 * factor);
  const V shrinkage = Constant<V>(2 * h.l2_shrinkage);
  ForEach<0, 1, 2>(span, [&](V g, V& var, V& accum, V& linear) SLUICE_INLINE_LAMBDA {
    const V before = Power(accum, -h.lr_power);
    accum = accum + g * g;
    const V after = Power(accum, -h.lr_power);
    linear = linear + (g + shrinkage * var) * gain - (after - before) * over_lr * var;
    var = DivideUnlessZero(Within(linear, l1) - linear, after * over_lr + twice_l2);
  });
}

template <typename V, typename S, typename T>
SLUICE_RULE void Apply(Rule rule, const HyperparametersOf<S>& h, const UpdateSpan<T>& span) {
  const V lr = Constant<V>(h.lr), momentum = Constant<V>(h.momentum), epsilon = Constant<V>(h.epsilon);
  const V decay = Constant<V>(1 - h.rho);
  switch (rule) {
    case Rule::kGradientDescent: return ForEach<0>(span, [&](V g, V& var) SLUICE_INLINE_LAMBDA { var = var - g * lr; });
    case Rule::kMomentum:
      return ForEach<0, 1>(span, [&, nesterov = h.use_nesterov](V g, V& var, V& accum) SLUICE_INLINE_LAMBDA {
        accum = accum * momentum + g;
        var = var - (nesterov ? accum * momentum + g : accum) * lr;
      });
    case Rule::kAdam: return Adam<V>(h, span);
    case Rule::kRMSProp:
      return ForEach<0, 1, 2>(span, [&](V g, V& var, V& ms, V& mom) SLUICE_INLINE_LAMBDA {
        ms = ms + (g * g - ms) * decay;
        mom = mom * momentum + g * lr / Root(ms + epsilon);
        var = var - mom;
      });
    case Rule::kCenteredRMSProp:
      return ForEach<0, 1, 2, 3>(span, [&](V g, V& var, V& mg, V& ms, V& mom) SLUICE_INLINE_LAMBDA {
        ms = ms + (g * g - ms) * decay;
        mg = mg + (g - mg) * decay;
        mom = mom * momentum + g * lr / Root(ms - mg * mg + epsilon);
        var = var - mom;
      });
    case Rule::kAdagrad:
      return ForEach<0, 1>(span, [&, update = h.update_slots](V g, V& var, V& accum) SLUICE_INLINE_LAMBDA {
        if (update) accum = accum + g * g;
        var = var - g * lr / (Root(accum) + epsilon);
      });
    case Rule::kAdadelta:
      return ForEach<0, 1, 2>(span, [&](V g, V& var, V& accum, V& accum_update) SLUICE_INLINE_LAMBDA {
        accum = accum + (g * g - accum) * decay;
        const V update = Root((accum_update + epsilon) / (accum + epsilon)) * g;
        var = var - update * lr;
        accum_update = accum_update + (update * update - accum_update) * decay;
      });
    case Rule::kFtrl: return Ftrl<V>(h, span);
    case Rule::kKerasMomentum:
      return ForEach<0, 1>(span, [&, nesterov = h.use_nesterov](V g, V& var, V& accum) SLUICE_INLINE_LAMBDA {
        accum = accum * momentum - g * lr;
        var = var + (nesterov ? accum * momentum - g * lr : accum);
      });
    case Rule::kAmsgrad: return Amsgrad<V>(h, span);
    case Rule::kAdaMax: return AdaMax<V>(h, span);
    case Rule::kProximalGradientDescent:
      return ForEach<0>(span, [&](V g, V& var) SLUICE_INLINE_LAMBDA { var = Proximal(h, var, g, lr); });
    case Rule::kProximalAdagrad:
      return ForEach<0, 1>(span, [&](V g, V& var, V& accum) SLUICE_INLINE_LAMBDA {
        accum = accum + g * g;
        var = Proximal(h, var, g, lr / Root(accum));
      });
  }
}
