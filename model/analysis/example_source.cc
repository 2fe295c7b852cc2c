#include "model/analysis/example_source.h"

#include <algorithm>

#include "io/data/table.h"
#include "io/text.h"
#include "model/analysis/wording.h"

namespace sluice::internal {
namespace {

// Each row of a table, as a serialized tf.Example.
class ExampleSource : public DataSource {
 public:
  ExampleSource(const Model& model, std::shared_ptr<Table> table, std::vector<ExampleFeature> features,
                const std::string& path)
      : table_(std::move(table)), features_(std::move(features)), path_(path), size_(table_->size()) {
    std::vector<std::string> absent, needed;
    std::erase_if(features_, [&](const ExampleFeature& feature) {
      if (std::ranges::count(table_->fields(), feature.key)) return false;
      (feature.required ? needed : absent).push_back(feature.key);
      return true;
    });
    if (!needed.empty() || features_.empty()) {
      throw InvalidArgument("the model reads the features ", JoinNames(needed.empty() ? absent : needed), ", but '",
                            path, "' has ", table_->fields().empty() ? "no header" : JoinNames(table_->fields()));
    }
    if (!absent.empty())
      Tell(model, StrCat("'", path, "' has no ", JoinNames(absent), ", so the model's defaults apply"));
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
  std::shared_ptr<Table> table_;
  std::vector<ExampleFeature> features_;
  std::string path_;
  int64_t size_;
};

}  // namespace

std::shared_ptr<DataSource> ExamplesFrom(const Model& model, Output input, const std::string& source) {
  if (input.dtype() != DType::kString) return nullptr;
  const std::vector<ExampleFeature> features = model.anatomy().FeaturesOf(input);
  std::vector<std::string> keys;
  for (const ExampleFeature& feature : features) keys.push_back(feature.key);
  const std::shared_ptr<Table> table = features.empty() ? nullptr : OpenTable(source, keys);
  return table ? std::make_shared<ExampleSource>(model, table, features, source) : nullptr;
}

}  // namespace sluice::internal
