#include "ops/math/loops.h"

#include <algorithm>
#include <numeric>

#include "core/convert.h"
#include "ops/math/loop_table.h"

namespace sluice::internal {
namespace {

constexpr int kConversionCycles = 8;

const LoopTable& Table() {
  static const LoopTable* const table = [] {
    constexpr std::pair<std::string_view, std::string_view> kAliases[] = {{"AddV2", "Add"},
                                                                          {"RealDiv", "Div"},
                                                                          {"TruncateMod", "Mod"},
                                                                          {"Inv", "Reciprocal"},
                                                                          {"InvGrad", "ReciprocalGrad"},
                                                                          {"Rint", "Round"},
                                                                          {"SelectV2", "Select"}};
    auto* loops = new LoopTable;
    AddVectorLoops(*loops);
    AddBlockLoops(*loops);
    AddScalarLoops(*loops);
    AddSpecialLoops(*loops);
    for (const auto& [alias, op] : kAliases) (*loops)[alias] = loops->at(op);
    return loops;
  }();
  return *table;
}

const LoopEntry* FindEntry(std::string_view op, DType operand, DType result = DType::kInvalid) {
  const auto found = Table().find(op);
  if (found == Table().end()) return nullptr;
  for (const LoopEntry& entry : found->second) {
    if (entry.operand == operand && (result == DType::kInvalid || entry.result == result)) return &entry;
  }
  return nullptr;
}

// The type that has Select's loop for elements of this size.
DType MovedAs(DType dtype) {
  if (!IsPlain(dtype)) return StorageType(dtype);
  switch (SizeOf(dtype)) {
    case 1: return DType::kUInt8;
    case 2: return DType::kUInt16;
    case 4: return DType::kFloat;
    case 8: return DType::kDouble;
    default: return dtype;
  }
}

}  // namespace

std::optional<ElementFunction> ElementFunction::Find(std::string_view op, DType dtype, const Attrs& attrs) {
  const bool selects = op.starts_with("Select");
  if (op == "Cast") return std::nullopt;
  const LoopEntry* entry = FindEntry(op, selects ? MovedAs(dtype) : StorageType(dtype));
  if (!entry && !selects) entry = FindEntry(op, WideType(dtype));
  if (!entry) return std::nullopt;
  ElementFunction f;
  f.loop_ = entry->loop;
  f.parameter_ = op.ends_with("Shift") ? 8.f * SizeOf(dtype) : attrs.GetOr("alpha", attrs.GetOr("tolerance", 0.f));
  f.arity_ = entry->arity;
  f.first_type_ = selects ? DType::kBool : dtype;
  f.type_ = dtype;
  f.result_type_ = entry->result == entry->operand ? dtype : entry->result;
  f.in_tiles_ = !selects && entry->operand != StorageType(dtype);
  f.block_cycles_ = entry->block_cycles + (f.in_tiles_ ? kConversionCycles * (f.arity_ + 1) : 0);
  return f;
}

ElementFunction ElementFunction::Of(std::string_view op, DType dtype, const Attrs& attrs) {
  const std::optional<ElementFunction> f = Find(op, dtype, attrs);
  if (!f) throw Unimplemented(op, " isn't defined for ", dtype);
  return *f;
}

std::optional<ElementFunction> ElementFunction::FindCast(DType from, DType to) {
  if (!IsPlain(from) || !IsPlain(to)) return std::nullopt;
  const LoopEntry* entry = FindEntry("Cast", from, to);
  ElementFunction f;
  f.loop_ = entry ? entry->loop : nullptr;
  f.block_cycles_ = entry ? entry->block_cycles : kConversionCycles;
  f.first_type_ = f.type_ = from;
  f.result_type_ = to;
  f.in_tiles_ = !entry;
  return f;
}

// Rows that end inside a vector are slow, above all in place. Where operands only repeat one short row, as a bias does,
// a few copies of it side by side let several rows pass for one.
template <typename T>
void ElementFunction::JoinRows(const LoopArgs& args) const {
  constexpr int64_t kLongest = 1024;
  const int64_t count = args.count, group = kBlock / std::gcd(count, kBlock);
  bool joins = group > 1 && count * group <= kLongest;
  for (int i = 0; i < arity_; ++i)
    joins &= args.in[i].row_step == 0 || (args.in[i].step == 1 && args.in[i].row_step == count);
  constexpr int64_t kLongestToSpread = 7;
  if (!joins) return count > 0 && count <= kLongestToSpread ? SpreadRows<T>(args) : loop_(args);

  alignas(64) T copies[kMaxOperands][kLongest];
  LoopArgs joined = args, rest = args;
  joined.count = count * group;
  joined.rows = args.rows / group;
  rest.rows = args.rows % group;
  rest.out = static_cast<char*>(args.out) + joined.rows * joined.count * SizeOf(result_type_);
  for (int i = 0; i < arity_; ++i) {
    const auto* row = static_cast<const T*>(args.in[i].data);
    joined.in[i].row_step *= group;
    rest.in[i].data = row + joined.rows * joined.in[i].row_step;
    if (args.in[i].step == 0 || args.in[i].row_step != 0) continue;
    for (int64_t copy = 0; copy < group; ++copy) std::copy_n(row, count, copies[i] + copy * count);
    joined.in[i].data = copies[i];
  }
  loop_(joined);
  loop_(rest);
}

// Where rows are shorter than a vector, each operand is spread over a tile as the results lie.
template <typename T>
void ElementFunction::SpreadRows(const LoopArgs& args) const {
  constexpr int64_t kTile = 1024;
  alignas(64) T tiles[kMaxOperands][kTile];
  const int64_t count = args.count, height = kTile / count;
  for (int64_t row = 0; row < args.rows; row += height) {
    const int64_t rows = std::min(height, args.rows - row);
    LoopArgs tile{.out = static_cast<char*>(args.out) + row * count * SizeOf(result_type_),
                  .count = rows * count,
                  .parameter = parameter_};
    for (int i = 0; i < arity_; ++i) {
      const auto [data, step, row_step] = args.in[i];
      const T* from = static_cast<const T*>(data) + row * row_step;
      tile.in[i] = {from, step};
      if (row_step == step * count) continue;
      for (int64_t column = 0; column < count; ++column) {
#pragma GCC unroll 4
        for (int64_t r = 0; r < rows; ++r) tiles[i][r * count + column] = from[r * row_step + column * step];
      }
      tile.in[i] = {tiles[i]};
    }
    loop_(tile);
  }
}

void ElementFunction::RunManyRows(const LoopArgs& args) const {
  if (first_type_ == DType::kFloat) return JoinRows<float>(args);
  if (first_type_ == DType::kDouble) return JoinRows<double>(args);
  loop_(args);
}

void ElementFunction::Convert(const LoopArgs& args) const {
  const LoopArgs::Source& in = args.in[0];
  const size_t width = SizeOf(result_type_);
  for (int64_t row = 0; row < args.rows; ++row) {
    char* out = static_cast<char*>(args.out) + row * args.count * width;
    ConvertElements(type_, static_cast<const char*>(in.data) + row * in.row_step * SizeOf(type_), result_type_, out,
                    in.step ? args.count : 1);
    for (int64_t i = 1; i < args.count && in.step == 0; ++i) std::memcpy(out + i * width, out, width);
  }
}

// A tile is part of a row, or some whole ones.
void ElementFunction::RunInTiles(const LoopArgs& args) const {
  if (!loop_) return Convert(args);
  constexpr int64_t kTileBytes = 4096;
  alignas(64) char tiles[kMaxOperands + 1][kTileBytes];
  const DType wide = WideType(type_);
  const int64_t most = kTileBytes / SizeOf(wide),
                height = std::max<int64_t>(1, most / std::max<int64_t>(args.count, 1));
  char* out = static_cast<char*>(args.out);
  for (int64_t row = 0; row < args.rows; row += height) {
    for (int64_t at = 0; at < args.count; at += most) {
      LoopArgs tile{.out = tiles[kMaxOperands],
                    .count = std::min(most, args.count - at),
                    .rows = std::min(height, args.rows - row),
                    .parameter = parameter_};
      for (int i = 0; i < arity_; ++i) {
        const LoopArgs::Source& in = args.in[i];
        const char* from = static_cast<const char*>(in.data) + (row * in.row_step + at * in.step) * SizeOf(type_);
        const int64_t length = in.step ? tile.count : 1, rows = in.row_step ? tile.rows : 1;
        const bool is_dense = in.row_step == length;
        for (int64_t r = 0; r < (is_dense ? 1 : rows); ++r) {
          ConvertElements(type_, from + r * in.row_step * SizeOf(type_), wide, tiles[i] + r * length * SizeOf(wide),
                          is_dense ? rows * length : length);
        }
        tile.in[i] = {tiles[i], in.step, in.row_step ? length : 0};
      }
      loop_(tile);
      ConvertElements(WideType(result_type_), tile.out, result_type_, out, tile.rows * tile.count);
      out += tile.rows * tile.count * SizeOf(result_type_);
    }
  }
}

}  // namespace sluice::internal
