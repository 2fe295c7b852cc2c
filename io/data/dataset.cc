#include <algorithm>
#include <numeric>
#include <random>

#include "io/data/array_file.h"
#include "io/data/table.h"
#include "io/text.h"

namespace sluice {
namespace {

class TensorSource : public DataSource {
 public:
  explicit TensorSource(Tensor rows) : rows_(std::move(rows)) {
    if (rows_.rank() == 0) throw InvalidArgument("a scalar has no rows to be examples");
  }

  int64_t size() const override { return rows_.dim(0); }
  Tensor Read(std::span<const int64_t> rows) override { return internal::GatherRows(rows_, rows); }

 private:
  Tensor rows_;
};

// Throws unless `source` gives all of `rows` at once.
Tensor ReadAlike(DataSource& source, std::span<const int64_t> rows) {
  Tensor batch = source.Read(rows);
  if (batch.dim(0) == std::ssize(rows)) return batch;
  const auto name = [&](int64_t row) {
    return source.FileOf(row).empty() ? StrCat("example ", row) : StrCat("'", source.FileOf(row), "'");
  };
  const std::span<const int64_t> odd = rows.subspan(batch.dim(0), 1);
  throw InvalidArgument(name(rows[0]), " has shape ", batch.Row(0).shape(), " and ", name(odd[0]), " has shape ",
                        source.Read(odd).Row(0).shape(), ", so they cannot be in one tensor");
}

std::vector<int64_t> RowsOf(const Dataset& data, int64_t begin, int64_t count) {
  if (begin < 0 || begin >= data.size() || count < 1) {
    throw OutOfRange("there is no batch of ", count, " at example ", begin, " of ", data.size());
  }
  std::vector<int64_t> rows(std::min(count, data.size() - begin));
  for (int64_t& row : rows) row = data.row(begin++);
  return rows;
}

}  // namespace

Tensor internal::ReadEveryRow(DataSource& source, DType dtype_if_empty) {
  if (source.size() == 0) return {dtype_if_empty == DType::kInvalid ? DType::kFloat : dtype_if_empty, {0}};
  std::vector<int64_t> rows(source.size());
  std::iota(rows.begin(), rows.end(), 0);
  return ReadAlike(source, rows);
}

std::shared_ptr<DataSource> DataSource::Of(Tensor rows) { return std::make_shared<TensorSource>(std::move(rows)); }

Dataset::Dataset(std::vector<std::shared_ptr<DataSource>> sources) : sources_(std::move(sources)) {
  if (sources_.empty()) throw InvalidArgument("a data set needs a source");
  size_ = sources_[0]->size();
  if (std::ranges::all_of(sources_, [&](const auto& source) { return source->size() == size_; })) return;
  std::vector<std::string> sizes;
  sizes.reserve(sources_.size());
  for (const auto& source : sources_) sizes.push_back(StrCat(source->size()));
  throw InvalidArgument("the sources of a data set must be of one length, but have ", internal::JoinNames(sizes),
                        " examples");
}

Dataset Dataset::Shuffled(uint64_t seed) const {
  std::vector<int64_t> order = size_ > 0 ? RowsOf(*this, 0, size_) : std::vector<int64_t>();
  // The standard fixes this generator's numbers, but not what std::shuffle does with them.
  std::mt19937_64 random(seed);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random() % i]);
  Dataset shuffled = *this;
  shuffled.order_ = std::make_shared<const std::vector<int64_t>>(std::move(order));
  shuffled.begin_ = 0;
  return shuffled;
}

Dataset Dataset::Slice(int64_t begin, int64_t end) const {
  if (begin < 0 || end < begin || end > size_) throw OutOfRange("[", begin, ", ", end, ") is not within ", size_);
  Dataset slice = *this;
  slice.begin_ += begin;
  slice.size_ = end - begin;
  return slice;
}

std::vector<Tensor> Dataset::Batch(int64_t begin, int64_t count) const {
  const std::vector<int64_t> rows = RowsOf(*this, begin, count);
  std::vector<Tensor> batch;
  batch.reserve(sources_.size());
  for (const auto& source : sources_) batch.push_back(ReadAlike(*source, rows));
  return batch;
}

std::vector<Tensor> Dataset::BatchWhileAlike(int64_t begin, int64_t count) const {
  std::vector<int64_t> rows = RowsOf(*this, begin, count);
  std::vector<Tensor> batch;
  batch.reserve(sources_.size());
  for (const auto& source : sources_) rows.resize(batch.emplace_back(source->Read(rows)).dim(0));
  for (Tensor& tensor : batch) tensor = tensor.Rows(0, std::ssize(rows));
  return batch;
}

}  // namespace sluice
