// Words for the user of a model, and the names that its author gave.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sluice/analysis.h"

namespace sluice::internal {

// Lines that describe tensors, for an error that asks the user to choose.
std::string ListTensors(const std::vector<Output>& tensors);
// More than this many tensors are too many to read through, or to take for a model's outputs.
inline constexpr size_t kMostListed = 12;

// An option as the user writes it: `train_vars`, or --train-vars.
std::string OptionName(const ModelMessages& messages, std::string_view field);
void Tell(const Model& model, const std::string& note);

// Whether a node's name has any of these lower-case words in it.
bool NameMentions(Operation op, std::initializer_list<std::string_view> words);

}  // namespace sluice::internal
