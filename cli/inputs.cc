#include "cli/inputs.h"

#include <algorithm>
#include <numeric>

#include "cli/json.h"
#include "cli/terminal.h"
#include "io/data/array_file.h"
#include "io/data/source.h"
#include "io/data/table.h"
#include "io/file_policy.h"
#include "io/text.h"
#include "session/runtime/session_impl.h"

namespace sluice::cli {
namespace {

using internal::JoinNames;

constexpr int64_t kDefaultBatch = 32;

// The length of the NAME in a text that begins with "NAME=", or else 0.
size_t NameLength(std::string_view text) {
  const size_t end = text.find_first_of("=,[\"");
  return end != std::string_view::npos && text[end] == '=' ? end : 0;
}

ImageOptions ParseImageSteps(const std::string& steps) {
  ImageOptions options;
  for (const std::string& step : internal::SplitAt(steps, ',')) {
    const size_t colon = std::min(step.find(':'), step.size());
    const std::string key = step.substr(0, colon), value = step.substr(std::min(colon + 1, step.size()));
    const std::optional<double> number = internal::ParseReal(value);
    const Strings sides = internal::SplitAt(value, 'x');
    const auto count = [](const std::string& text, int most) {
      const int64_t parsed = internal::ParseInteger(text).value_or(0);
      return parsed > 0 && parsed <= most ? static_cast<int>(parsed) : 0;
    };
    if (key == "size" && sides.size() <= 2 && count(sides.front(), 1 << 16) && count(sides.back(), 1 << 16)) {
      options.height = count(sides.front(), 1 << 16);
      options.width = count(sides.back(), 1 << 16);
    } else if (key == "channels" && count(value, 4)) {
      options.channels = count(value, 4);
    } else if ((key == "scale" || key == "offset") && number) {
      (key == "scale" ? options.scale : options.offset) = static_cast<float>(*number);
    } else if (step == "bgr") {
      options.bgr = true;
    } else {
      throw UsageError(StrCat("--image takes size:HxW, channels:C, scale:X, offset:X and bgr, not '", step, "'"));
    }
  }
  return options;
}

ReadOptions OptionsFor(const OpenModel& model, const InputFlags& flags, Output input, const std::string& source) {
  ReadOptions options{.dtype = input.dtype()};
  for (const auto& [name, steps] : ParseAssignments(flags.images)) {
    if (!name.empty() && model.Input(name) != input) continue;
    options.image = ParseImageSteps(steps);
    if (!name.empty() && (!internal::IsImageSource(source) || input.dtype() == DType::kString)) {
      throw InvalidArgument("--image prepares pixels, but '", name, "' ",
                            input.dtype() == DType::kString ? "takes a file's bytes" : "is not fed from image files");
    }
  }
  // Grey becomes colour, and gains an alpha, with no loss. The other way needs asking for.
  const PartialShape& shape = input.shape();
  if (options.image.channels == 0 && shape.rank() >= 3 && (shape.dim(-1).Is(3) || shape.dim(-1).Is(4))) {
    options.image.channels = static_cast<int>(shape.dim(-1).value());
  }
  return options;
}

// Each row of a table, as a serialized tf.Example.
class ExampleSource : public DataSource {
 public:
  ExampleSource(std::shared_ptr<internal::Table> table, std::vector<ExampleFeature> features, const std::string& path)
      : table_(std::move(table)), features_(std::move(features)), path_(path), size_(table_->size()) {
    Strings absent, needed;
    std::erase_if(features_, [&](const ExampleFeature& feature) {
      if (std::ranges::count(table_->fields(), feature.key)) return false;
      (feature.required ? needed : absent).push_back(feature.key);
      return true;
    });
    if (!needed.empty() || features_.empty()) {
      throw InvalidArgument("the model reads the features ", JoinNames(needed.empty() ? absent : needed), ", but '",
                            path, "' has ", table_->fields().empty() ? "no header" : JoinNames(table_->fields()));
    }
    if (!absent.empty()) Note(StrCat("'", path, "' has no ", JoinNames(absent), ", so the model's defaults apply"));
  }

  int64_t size() const override { return size_; }

  Tensor Read(std::span<const int64_t> rows) override {
    Tensor examples(DType::kString, {std::ssize(rows)});
    for (size_t i = 0; i < rows.size(); ++i) {
      std::map<std::string, Tensor> values;
      for (const ExampleFeature& feature : features_) {
        const Tensor value = table_->Cell(rows[i], feature.key, feature.dtype);
        if (value ? !feature.shape.size().CouldBe(value.size()) : feature.required) {
          throw InvalidArgument(table_->PlaceOf(rows[i]), " has ", Plural(value ? value.size() : 0, "value"), " for '",
                                feature.key, "', but the model needs ", feature.shape.size());
        }
        if (value) values[feature.key] = value;
      }
      examples.mutable_values<String>()[i] = MakeExample(values);
    }
    return examples;
  }

 private:
  std::shared_ptr<internal::Table> table_;
  std::vector<ExampleFeature> features_;
  std::string path_;
  int64_t size_;
};

// Null unless the input parses tf.Examples and `source` is a table with some of their keys.
std::shared_ptr<DataSource> ExamplesFrom(OpenModel& model, Output input, const std::string& source) {
  if (input.dtype() != DType::kString) return nullptr;
  const std::vector<ExampleFeature> features = model.anatomy().FeaturesOf(input);
  Strings keys;
  for (const ExampleFeature& feature : features) keys.push_back(feature.key);
  const std::shared_ptr<internal::Table> table = features.empty() ? nullptr : internal::OpenTable(source, keys);
  return table ? std::make_shared<ExampleSource>(table, features, source) : nullptr;
}

// The strings that a literal spells. Any other source has none.
Strings TextsIn(const std::string& source) {
  if (source.starts_with("str:")) return {source.substr(4)};
  const bool is_list = source.starts_with('[') && internal::FileOfSource(source).empty();
  return is_list && source.find('"') != source.npos ? ElementTexts(ReadTensor(source)) : Strings();
}

internal::FilePolicy& FilesOf(const OpenModel& model) { return *model.session().impl().files(); }

// The graph may read what the command line names: a source's file, or the paths and patterns that a literal spells.
void AllowReading(const OpenModel& model, const std::string& source) {
  FilesOf(model).Allow(internal::FileOfSource(source), internal::FileUse::kRead);
  for (const std::string& path : TextsIn(source)) {
    FilesOf(model).Allow(path, internal::FileUse::kRead);
    for (const std::string& match : internal::MatchingFiles(path))
      FilesOf(model).Allow(match, internal::FileUse::kRead);
  }
}

Error About(const Error& error, std::string_view name) { return error.WithContext(StrCat("for '", name, "'")); }

}  // namespace

std::vector<Assignment> ParseAssignments(const Strings& flags) {
  std::vector<Assignment> assignments;
  for (std::string_view rest : flags) {
    while (true) {
      // A path may have a = of its own, as in "year=2020/t.csv".
      const size_t length =
          internal::IsFile(std::string(rest)) || internal::IsFolder(std::string(rest)) ? 0 : NameLength(rest);
      const std::string_view name = rest.substr(0, length);
      rest.remove_prefix(length > 0 ? length + 1 : 0);
      size_t end = rest.starts_with("str:") || internal::IsFile(std::string(rest)) ? rest.size() : 0;
      for (int depth = 0; end < rest.size() && (rest[end] != ',' || depth > 0 || !NameLength(rest.substr(end + 1)));
           ++end) {
        depth += int{rest[end] == '['} - int{rest[end] == ']'};
      }
      assignments.push_back({std::string(name), std::string(rest.substr(0, end))});
      if (end == rest.size()) break;
      rest.remove_prefix(end + 1);
    }
  }
  return assignments;
}

void CheckInputFlags(const InputFlags& flags) {
  for (const auto& [name, source] : ParseAssignments(flags.feeds)) {
    if (name.empty() || source.empty()) throw UsageError(StrCat("--feed takes NAME=SOURCE, not '", name, source, "'"));
  }
  for (const auto& [name, steps] : ParseAssignments(flags.images)) ParseImageSteps(steps);
}

Feeds::Feeds(OpenModel& model, const InputFlags& flags, const Strings& overrides) {
  const std::vector<Assignment> given = ParseAssignments(flags.feeds);
  const std::vector<Assignment> all = Joined(given, ParseAssignments(overrides));
  for (size_t i = 0; i < all.size(); ++i) {
    const auto& [name, source] = all[i];
    const Output input = model.Input(name);
    const size_t at = std::ranges::find(inputs, input) - inputs.begin();
    if (at < inputs.size() && i < given.size()) throw InvalidArgument("'", name, "' is fed twice");
    const ReadOptions options = OptionsFor(model, flags, input, source);
    Tensor value;
    try {
      const std::shared_ptr<DataSource> examples = ExamplesFrom(model, input, source);
      value = examples ? internal::ReadEveryRow(*examples, DType::kString) : ReadTensor(source, options);
    } catch (const Error& error) {
      throw About(error, name);
    }
    AllowReading(model, source);
    inputs.resize(std::max(inputs.size(), at + 1), input);
    values.resize(inputs.size());
    // Most values fit as they are, and need no study of the graph.
    const bool is_image = internal::IsImageSource(source);
    const bool fits = input.shape().CouldBe(value.shape()) && !is_image && input.dtype() != DType::kString;
    values[at] = fits ? value : Fitter(model.anatomy(), input, name, source, is_image).Value(value);
  }
}

void AllowWritingToFedPaths(const OpenModel& model, const InputFlags& flags) {
  for (const auto& [name, source] : ParseAssignments(flags.feeds)) {
    for (const std::string& path : TextsIn(source)) {
      if (!internal::IsFolder(path)) FilesOf(model).Allow(path, internal::FileUse::kWrite);
    }
  }
}

std::vector<Output> NamedDataInputs(const OpenModel& model, const InputFlags& flags) {
  std::vector<Output> inputs;
  for (const auto& [name, source] : ParseAssignments(flags.data)) {
    if (!name.empty()) inputs.push_back(model.Input(name));
  }
  return inputs;
}

Data::Data(OpenModel& model, const InputFlags& flags, const std::vector<Output>& wanted) {
  const std::vector<Assignment> assignments = ParseAssignments(flags.data);
  for (const auto& [name, source] : assignments) {
    if (!name.empty()) Add(model, flags, model.Input(name), source);
  }
  for (const auto& [name, source] : assignments) {
    if (name.empty()) AddTable(model, flags, source, wanted);
  }
  const auto as_long = [&](const auto& source) { return source->size() == sources_[0]->size(); };
  if (!std::ranges::all_of(sources_, as_long)) {
    for (size_t i = 0; i < names_.size(); ++i) names_[i] += " has " + Plural(sources_[i]->size(), "example");
    throw InvalidArgument("the data differ in length: ", JoinNames(names_));
  }
  if (sources_[0]->size() == 0) throw InvalidArgument(names_[0], " has no examples");
  all_.emplace(sources_);
  ChooseBatchSize(flags.batch, flags.ranks);
}

void Data::Add(OpenModel& model, const InputFlags& flags, Output input, const std::string& source,
               std::shared_ptr<DataSource> opened) {
  const std::string name = model.NameOfInput(input);
  if (std::ranges::count(inputs_, input)) throw InvalidArgument("'", name, "' is given data twice");
  const ReadOptions options = OptionsFor(model, flags, input, source);
  try {
    if (!opened) opened = ExamplesFrom(model, input, source);
    sources_.push_back(opened ? opened : DataSource::Open(source, options));
  } catch (const Error& error) {
    throw About(error, name);
  }
  AllowReading(model, source);
  inputs_.push_back(input);
  names_.push_back(StrCat("'", source, "' (for '", name, "')"));
  fitters_.emplace_back(model.anatomy(), input, name, source, internal::IsImageSource(source));
}

void Data::AddTable(OpenModel& model, const InputFlags& flags, const std::string& source, std::vector<Output> wanted) {
  std::erase_if(wanted, [&](Output input) { return std::ranges::count(inputs_, input) > 0; });
  Strings names, needed_names;
  std::vector<Output> needed;
  for (const Output input : wanted) {
    names.push_back(model.NameOfInput(input));
    if (HasDefault(input.op())) continue;
    needed.push_back(input);
    needed_names.push_back(names.back());
  }
  const auto parses = [&](Output input) { return !model.anatomy().FeaturesOf(input).empty(); };
  const auto parser = std::ranges::find_if(wanted, parses);
  if (parser != wanted.end()) Add(model, flags, *parser, source);

  const bool done = parser != wanted.end() && needed.size() <= 1;
  const std::shared_ptr<internal::Table> table = done ? nullptr : internal::OpenTable(source, names);
  bool matched = parser != wanted.end();
  for (size_t i = 0; table && i < wanted.size(); ++i) {
    const std::string& node = wanted[i].op().name();
    for (const std::string& field :
         {names[i], wanted[i].name(), ShortName(wanted[i]), node.substr(node.rfind('/') + 1)}) {
      if (!std::ranges::count(table->fields(), field) || std::ranges::count(inputs_, wanted[i])) continue;
      Add(model, flags, wanted[i], StrCat(source, ":", field), table->Select({field}, wanted[i].dtype()));
      matched = true;
    }
  }
  if (matched) return;
  if (needed.size() == 1) return Add(model, flags, needed[0], source);
  if (!table) DataSource::Open(source);  // If it can't be read, that is the thing to say.
  throw InvalidArgument(
      "'", source, "' ",
      table && !table->fields().empty() ? "has " + JoinNames(table->fields()) : "has no named columns",
      ", and the inputs to fill are ", needed.empty() ? "none" : JoinNames(needed_names),
      "; say which takes what with --data NAME=SOURCE");
}

void Data::ChooseBatchSize(int64_t asked, int ranks) {
  const std::vector<Tensor> first = all_->Batch(0, 1);
  batch_size_ = asked > 0 ? asked : kDefaultBatch;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    takes_batches_ = takes_batches_ && fitters_[i].TakesBatches(first[i]);
    const Dim size = takes_batches_ ? fitters_[i].shape().dim(0) : Dim(1);
    if (size.value() < 1) continue;
    if (asked > 0 && asked != size.value() * ranks && !fixed_) {
      if (size.value() > 1) {
        throw InvalidArgument("--batch is ", asked, ", but the graph fixes the batch of '", ShortName(inputs_[i]),
                              "' at ", size, ranks > 1 ? StrCat(" for each of ", ranks, " ranks") : "");
      }
      Note(StrCat("'", ShortName(inputs_[i]), "' takes one example at a time, so --batch has no effect"));
    }
    batch_size_ = size.value();
    fixed_ = true;
  }
}

std::string Data::FileOf(int64_t row) const {
  for (const auto& source : sources_) {
    if (std::string file = source->FileOf(row); !file.empty()) return file;
  }
  return "";
}

Batch Data::Read(const Dataset& examples, int64_t begin) const {
  Batch batch{.values = examples.BatchWhileAlike(begin, batch_size_)};
  batch.size = batch.values[0].dim(0);
  batch.padded_size = fixed_ ? batch_size_ : batch.size;
  std::vector<int64_t> padded(batch.padded_size > batch.size ? batch.padded_size : 0);
  for (int64_t i = 0; i < std::ssize(padded); ++i) padded[i] = i % batch.size;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!padded.empty()) batch.values[i] = internal::GatherRows(batch.values[i], padded);
    batch.values[i] = fitters_[i].Batch(batch.values[i], sources_[i]->FileOf(examples.row(begin)));
  }
  return batch;
}

}  // namespace sluice::cli
