// Ops of your own, in a shared library that a program or `sluice --plugin` loads. examples/plugin has one.
#pragma once

#include <string>

#include "sluice/gradients.h"
#include "sluice/op_registry.h"
#include "sluice/op_traits.h"

// A plug-in defines this function.
extern "C" [[gnu::visibility("default")]] void SluiceRegisterOps(sluice::OpRegistry& ops,
                                                                 sluice::GradientRegistry& gradients);

namespace sluice {

// Loads the library at `path` for good, and has it register its ops. Do so before reading a graph that uses them.
// A second load of one library does nothing. Throws kNotFound, or kInvalidArgument if it is no plug-in.
void LoadPlugin(const std::string& path);

}  // namespace sluice
