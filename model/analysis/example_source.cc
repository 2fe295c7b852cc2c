#include "model/analysis/example_source.h"

#include "io/data/table.h"
#include "io/text.h"
#include "model/analysis/wording.h"

namespace sluice::internal {
namespace {

std::vector<std::string> KeysOf(const std::vector<ExampleFeature>& features) {
  std::vector<std::string> keys;
  for (const ExampleFeature& feature : features) keys.push_back(feature.key);
  return keys;
}

// Each row of a table, as a serialized tf.Example.
class ExampleSource : public DataSource {
 public:
  ExampleSource(const Model& model, std::shared_ptr<Table> table, const std::vector<ExampleFeature>& features,
                const std::string& path)
      : table_(std::move(table)) {
    const std::vector<std::string> keys = KeysOf(features);
    std::vector<std::string> absent, needed;
    for (const ExampleFeature& feature : features) {
      if (const std::string* field = MatchField(table_->fields(), feature.key, keys)) {
        features_.push_back(feature);
        fields_.push_back(*field);
      } else if (feature.required) {
        needed.push_back(feature.key);
      } else {
        absent.push_back(feature.key);
      }
    }
    if (!needed.empty() || features_.empty()) {
      throw InvalidArgument("the model reads the features ", JoinNames(needed.empty() ? absent : needed), ", but '",
                            path, "' has ", table_->fields().empty() ? "no header" : JoinNames(table_->fields()));
    }
    size_ = table_->SizeOf(fields_);
    if (!absent.empty())
      Tell(model, StrCat("'", path, "' has no ", JoinNames(absent), ", so the model's defaults apply"));
  }

  int64_t size() const override { return size_; }

  Tensor Read(std::span<const int64_t> rows) override {
    Tensor examples(DType::kString, {std::ssize(rows)});
    for (size_t i = 0; i < rows.size(); ++i) {
      std::map<std::string, Tensor> values;
      for (size_t j = 0; j < features_.size(); ++j) {
        const ExampleFeature& feature = features_[j];
        const Tensor value = table_->Cell(rows[i], fields_[j], feature.dtype);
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
  std::vector<std::string> fields_;  // The table's spelling of each feature's key.
  int64_t size_ = 0;
};

}  // namespace

std::shared_ptr<DataSource> ExamplesFrom(const Model& model, Output input, const std::string& source) {
  if (input.dtype() != DType::kString) return nullptr;
  const std::vector<ExampleFeature> features = model.anatomy().FeaturesOf(input);
  const std::shared_ptr<Table> table = features.empty() ? nullptr : OpenTable(source, KeysOf(features));
  return table ? std::make_shared<ExampleSource>(model, table, features, source) : nullptr;
}

}  // namespace sluice::internal
