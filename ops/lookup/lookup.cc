// Lookup tables. The first generation's handle is two strings, a container and a name among the session's resources.
#include <algorithm>

#include "core/convert.h"
#include "graph/run_context.h"
#include "io/text.h"
#include "ops/common/operands.h"
#include "ops/families.h"
#include "ops/lookup/hash_table.h"

namespace sluice::internal {
namespace {

// Sets tables apart from variables of the same name.
constexpr std::string_view kTablePrefix = "table:";

HashTable& AsTable(const Handle& handle) { return static_cast<HashTable&>(*handle.get()); }

void HashTableCpu(KernelContext& k) {
  const DType key_type = k.attr<DType>("key_dtype"), value_type = k.attr<DType>("value_dtype");
  const auto& shared_name = k.attr<std::string>("shared_name");
  const std::string& name = shared_name.empty() ? k.name() : shared_name;
  const Handle& table = k.Shared([&] {
    return k.run().session->resources().FindOrCreate(StrCat(kTablePrefix, ResourceName(k.node())), [&] {
      return Handle::Make<HashTable>(name, key_type, value_type);
    });
  });
  AsTable(table).CheckTypes(key_type, value_type);
  if (k.output_type(0) == DType::kResource) {
    k.output(0).mutable_values<Handle>()[0] = table;
  } else {
    std::ranges::copy(std::array<std::string_view, 2>{k.attr<std::string>("container"), name},
                      k.output(0).mutable_values<String>().begin());
  }
}

HashTable& TableOf(KernelContext& k) {
  if (k.input(0).dtype() != DType::kString) return k.resource<HashTable>(0);
  const std::span<const String> handle = k.input(0).values<String>();
  if (handle.size() != 2)
    throw InvalidArgument("a table's handle is two strings, but this has shape ", k.input(0).shape());
  const Handle table = k.run().session->resources().Find(StrCat(kTablePrefix, handle[0].view(), "/", handle[1].view()));
  if (!table) throw NotFound("there is no table '", handle[1].view(), "'");
  return AsTable(table);
}

void InitializeShape(ShapeContext& c) { c.Merge(c.InputOfRank(1, 1), c.InputOfRank(2, 1)); }
void InitializeCpu(KernelContext& k) { TableOf(k).Initialize(k.input(1), k.input(2)); }

void FindShape(ShapeContext& c) {
  if (c.input(2).rank() > 0 && !c.input(2).CouldBe(c.input(1))) {
    throw InvalidArgument("the default must be a scalar or have the keys' shape, ", c.input(1), ", but has ",
                          c.input(2));
  }
  c.set_output(0, c.input(1));
}
void FindCpu(KernelContext& k) { TableOf(k).Find(k.input(1), k.input(2), k.output(0)); }

void SizeCpu(KernelContext& k) { k.output(0).mutable_values<int64_t>()[0] = TableOf(k).size(); }

constexpr int64_t kWholeLine = -2, kLineNumber = -1;

// Sets element `row` of `to` to the part of that line which `index` names.
void ReadField(const KernelContext& k, std::string_view line, int64_t index, int64_t row, Tensor& to) {
  std::string field = index == kLineNumber
                          ? StrCat(static_cast<int64_t>(row + static_cast<uint64_t>(k.attr<int64_t>("offset"))))
                          : std::string(line);
  if (index >= 0) {
    const std::vector<std::string> fields = SplitAt(line, k.attr<std::string>("delimiter")[0]);
    if (index >= std::ssize(fields))
      throw InvalidArgument("it has ", fields.size(), " columns, so none with the index ", index);
    field = fields[index];
  }
  if (to.dtype() == DType::kString) {
    to.mutable_values<String>()[row] = field;
  } else if (const auto integer = IsInteger(to.dtype()) ? ParseInteger(Trim(field)) : std::nullopt;
             integer && (to.dtype() != DType::kInt32 || std::in_range<int32_t>(*integer))) {
    ConvertElements(DType::kInt64, &*integer, to.dtype(), MutableAt(to, row), 1);
  } else if (const auto real = IsFloating(to.dtype()) ? ParseReal(Trim(field)) : std::nullopt) {
    ConvertElements(DType::kDouble, &*real, to.dtype(), MutableAt(to, row), 1);
  } else {
    throw InvalidArgument("'", field, "' can't be read as ", to.dtype());
  }
}

// Up to `limit` of them, unless that is negative.
std::vector<std::string_view> Lines(std::string_view text, int64_t limit) {
  std::vector<std::string_view> lines;
  while (!text.empty() && std::ssize(lines) != limit) {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines.push_back(line.substr(0, line.size() - line.ends_with('\r')));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return lines;
}

void InitializeFromFileCpu(KernelContext& k) {
  HashTable& table = TableOf(k);
  if (table.is_initialized()) return;
  if (k.attr<std::string>("delimiter").size() != 1) throw InvalidArgument("the delimiter must be one character");
  const std::string path(k.input(1).scalar<String>().view()), text = ReadFile(path);
  const int64_t wanted = k.attr<int64_t>("vocab_size");
  const std::vector<std::string_view> lines = Lines(text, wanted);
  if (std::ssize(lines) < wanted)
    throw InvalidArgument(path, " has ", lines.size(), " lines, but vocab_size is ", wanted);
  Tensor keys(table.key_type(), {std::ssize(lines)}), values(table.value_type(), {std::ssize(lines)});
  for (int64_t row = 0; row < std::ssize(lines); ++row) {
    try {
      if (lines[row].empty()) throw InvalidArgument("it is empty");
      ReadField(k, lines[row], k.attr<int64_t>("key_index"), row, keys);
      ReadField(k, lines[row], k.attr<int64_t>("value_index"), row, values);
    } catch (const Error& error) {
      throw error.WithContext(StrCat("line ", row + 1, " of ", path));
    }
  }
  table.Initialize(keys, values);
}

void DefineGeneration(OpRegistry& registry, std::string_view suffix, std::string_view handle, ShapeFn handle_shape) {
  registry.Define(StrCat("HashTable", suffix))
      .Output(handle)
      .Attr("container: string = ''")
      .Attr("shared_name: string = ''")
      .Attr("use_node_name_sharing: bool = false")
      .Attr("key_dtype: {int32, int64, string}")
      .Attr("value_dtype: {realnumbertype, bool, string}")
      .Shape(handle_shape)
      .Cpu(HashTableCpu)
      .Stateful();
  const auto define = [&](std::string_view op, KernelFn kernel) {
    return registry.Define(StrCat(op, suffix)).Input(handle).Cpu(kernel).Stateful();
  };
  define("InitializeTable", InitializeCpu)
      .Input("keys: Tkey")
      .Input("values: Tval")
      .Attr("Tkey: type")
      .Attr("Tval: type")
      .Shape(InitializeShape);
  define("LookupTableImport", InitializeCpu)
      .Input("keys: Tin")
      .Input("values: Tout")
      .Attr("Tin: type")
      .Attr("Tout: type");
  define("InitializeTableFromTextFile", InitializeFromFileCpu)
      .Input("filename: string")
      .Attr(StrCat("key_index: int >= ", kWholeLine))
      .Attr(StrCat("value_index: int >= ", kWholeLine))
      .Attr("vocab_size: int >= -1 = -1")
      .Attr("delimiter: string = '\t'")
      .Attr("offset: int = 0");
  define("LookupTableFind", FindCpu)
      .Input("keys: Tin")
      .Input("default_value: Tout")
      .Output("values: Tout")
      .Attr("Tin: type")
      .Attr("Tout: type")
      .Shape(FindShape);
  define("LookupTableSize", SizeCpu).Output("size: int64").Shape(ScalarShape);
}

}  // namespace

void RegisterLookupOps(OpRegistry& registry) {
  DefineGeneration(registry, "", "table_handle: string", [](ShapeContext& c) { c.set_output(0, {2}); });
  DefineGeneration(registry, "V2", "table_handle: resource", ScalarShape);
}

}  // namespace sluice::internal
