// An input is a list of files. Each starts with kMark and a letter for its name.
#include "sluice/model.h"

#include <filesystem>
#include <fstream>

#include "io/checkpoint/sorted_table.h"
#include "io/coding.h"
#include "io/file.h"
#include "io/message.h"
#include "sluice/checkpoint.h"
#include "sluice/proto/checkpoint.pb.h"
#include "sluice/proto/model.pb.h"
#include "tests/fuzz/targets.h"
#include "tests/support/testing.h"

namespace sluice::fuzz {
namespace {

using namespace internal;

constexpr std::string_view kMark = "\n<file>";

// A table is given as its one block and that block's kind of compression, since no fuzzer would get its checksums
// right.
enum class Form : uint8_t { kBytes, kTable, kGraph, kMetaGraph, kSavedModel };
struct Name {
  const char* path;
  Form form = Form::kBytes;
};
constexpr Name kNames[] = {{"saved_model.pb", Form::kSavedModel},
                           {"saved_model.pbtxt"},
                           {"variables/variables.index", Form::kTable},
                           {"variables/variables.data-00000-of-00001"},
                           {"checkpoint"},
                           {"m.pb", Form::kGraph},
                           {"m.pbtxt"},
                           {"m.meta", Form::kMetaGraph},
                           {"m.index", Form::kTable},
                           {"m.data-00000-of-00001"},
                           {"m", Form::kTable},
                           {"export.meta", Form::kMetaGraph},
                           {"export", Form::kTable},
                           {"raw.index"},
                           {"raw.data-00000-of-00001"},
                           {"assets/words"}};

struct File {
  const Name& name() const { return kNames[static_cast<uint8_t>(letter - 'a') % std::size(kNames)]; }

  char letter;
  std::string bytes;
};

std::vector<File> Unpack(std::string_view input) {
  std::vector<File> files;
  for (size_t at = input.find(kMark); at != std::string_view::npos && at + kMark.size() < input.size();) {
    const size_t begin = at + kMark.size() + 1;
    at = input.find(kMark, begin);
    files.push_back({input[begin - 1], std::string(input.substr(begin, at - begin))});
  }
  return files;
}

std::string Pack(const std::vector<File>& files) {
  std::string input;
  for (const File& file : files) input += StrCat(kMark, file.letter, file.bytes);
  return input;
}

void AppendEntry(std::string& block, std::string_view key, std::string_view value) {
  for (const size_t size : {size_t{0}, key.size(), value.size()}) AppendVarint(block, size);
  block.append(key).append(value);
}

// No restart points, and no compression.
constexpr std::string_view kBlockEnd("\0\0\0\0\0", 5);

std::string TableAround(std::string_view block) {
  std::string table;
  const auto add = [&](std::string_view bytes) {
    std::string handle;
    AppendVarint(handle, table.size());
    AppendVarint(handle, bytes.size() - 1);
    AppendFixed(table.append(bytes), MaskCrc(Crc32c(bytes)));
    return handle;
  };
  std::string index;
  AppendEntry(index, "\xff", add(block));
  std::string footer = add(index.append(kBlockEnd));
  footer += footer;
  footer.resize(40);
  AppendFixed(footer, uint64_t{0xdb4775248b80fb57});
  return table + footer;
}

template <typename Message>
std::string Mutated(Dice& dice, std::string_view bytes) {
  Message message;
  if (!TryParseBinary(bytes, message)) return std::string(bytes);
  MutateMessage(dice, message);
  return ToBinary(message);
}

std::string MutatedBlock(Dice& dice, std::string_view rest, bool is_index) {
  std::string block;
  while (rest.size() > kBlockEnd.size()) {
    const auto shared = TakeVarint(rest), fresh = TakeVarint(rest), size = TakeVarint(rest);
    if (!shared || !fresh || !size || *fresh > rest.size() || *size > rest.size() - *fresh) break;
    std::string value(rest.substr(*fresh, *size));
    if (dice.OneIn(3)) {
      value = !is_index ? Mutated<proto::SavedTensorSlices>(dice, value)
              : *fresh  ? Mutated<proto::BundleEntryProto>(dice, value)
                        : Mutated<proto::BundleHeaderProto>(dice, value);
    }
    AppendEntry(block, rest.substr(0, *fresh), value);
    rest.remove_prefix(*fresh + *size);
  }
  return block.append(kBlockEnd);
}

}  // namespace

std::string PackFolder(const std::string& folder) {
  std::vector<File> files;
  for (size_t i = 0; i < std::size(kNames); ++i) {
    const std::string path = JoinPath(folder, kNames[i].path);
    if (!IsFile(path)) continue;
    std::string& bytes = files.emplace_back(File{static_cast<char>('a' + i)}).bytes;
    if (kNames[i].form == Form::kTable) {
      SortedTableReader(path).ForEach(
          [&](const std::string& key, std::string_view value) { AppendEntry(bytes, key, value); });
    }
    bytes += kNames[i].form == Form::kTable ? std::string(kBlockEnd) : ReadFile(path);
  }
  return Pack(files);
}

std::string MutateModel(Dice& dice, std::string_view input) {
  std::vector<File> files = Unpack(input);
  if (files.empty()) return "";
  File& file = files[dice.Below(std::ssize(files))];
  switch (file.name().form) {
    case Form::kBytes: return "";
    case Form::kTable: file.bytes = MutatedBlock(dice, file.bytes, LowerExtension(file.name().path) == ".index"); break;
    case Form::kGraph: file.bytes = MutateGraph(dice, file.bytes); break;
    case Form::kMetaGraph: file.bytes = Mutated<proto::MetaGraphDef>(dice, file.bytes); break;
    case Form::kSavedModel: file.bytes = Mutated<proto::SavedModel>(dice, file.bytes); break;
  }
  return Pack(files);
}

bool Model(std::string_view input) {
  const ScratchFolder folder;
  for (const File& file : Unpack(input)) {
    const std::string path = folder / file.name().path;
    MakeFolders(FolderOf(path));
    const bool is_table = file.name().form == Form::kTable && !file.bytes.empty();
    std::ofstream(path, std::ios::binary) << (is_table ? TableAround(file.bytes) : file.bytes);
  }
  bool read = false;
  for (const std::string& path : {folder.path(), folder / "m"}) {
    Succeeds([&] {
      const Checkpoint checkpoint(path);
      for (const Checkpoint::Entry& entry : checkpoint.entries())
        read |= Succeeds([&] { checkpoint.Read(entry.name); });
    });
  }
  return Succeeds([&] {
           const auto model = sluice::Model::Load(folder.path(), {.session = Confined(folder.path())});
           for (const auto& [name, signature] : model.signatures()) {
             NamedTensors inputs;
             for (const auto& [key, tensor] : signature.inputs) inputs[key] = ValueFor(tensor);
             model.Signature(name)(inputs);
           }
           Dice dice(input.size());
           if (dice.OneIn(3))
             Succeeds([&] {
               model.Export(folder / dice.Among({"out/m.pb", "out/m.meta", "out"}), {.freeze = dice.OneIn(2)});
             });
         }) ||
         read;
}

}  // namespace sluice::fuzz
