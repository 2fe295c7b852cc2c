// What the fuzzers do with an input. Each target returns, whatever the bytes, and says whether anything came of them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sluice/session.h"
#include "tests/support/odd.h"

namespace google::protobuf {
class Message;
}

namespace sluice::fuzz {

// Imports a GraphDef, runs it, differentiates it and writes it out.
bool Graph(std::string_view input);
// Opens a folder of files as a checkpoint and as a model, runs its signatures and exports it.
bool Model(std::string_view input);
// Reads all but the first byte with the parser that the first byte picks.
bool Data(std::string_view input);

// These keep to the form of an input, which random bytes would seldom do. They give nothing if it has none.
std::string MutateGraph(Dice& dice, std::string_view input);
std::string MutateModel(Dice& dice, std::string_view input);
// The nodes of both, with one reading from the other.
std::string SpliceGraphs(Dice& dice, std::string_view first, std::string_view second);
void MutateMessage(Dice& dice, google::protobuf::Message& message);

// The input for Model that stands for the files in `folder`.
std::string PackFolder(const std::string& folder);
// The input for Data that hands `bytes` to the parser of this name: a source such as "x.csv:a", or an op.
std::string PackData(std::string_view parser, std::string_view bytes);

// Runs are kept short and small, and may touch no file outside `folder`.
inline constexpr size_t kMemoryLimit = 1 << 20;
SessionOptions Confined(const std::string& folder = "");
// Something to feed to `input`.
Tensor ValueFor(Output input);

// Returns whether `action` ended without an Error. Any other exception is a find.
bool Succeeds(FunctionRef<void()> action);

}  // namespace sluice::fuzz
