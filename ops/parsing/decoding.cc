// Records of other kinds: raw bytes, CSV, JSON, compressed data and TensorProtos.
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/type_resolver_util.h>
#include <zlib.h>

#include <algorithm>

#include "core/copy.h"
#include "core/limits.h"
#include "core/memory_limit.h"
#include "io/coding.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "ops/common/operands.h"
#include "ops/parsing/parts.h"
#include "ops/strings/parts.h"
#include "sluice/proto/example.pb.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {
namespace {

void RawShape(ShapeContext& c) {
  const Dim bytes = c.num_inputs() > 1 ? c.int_scalar(1).value_or(-1) : -1;
  c.set_output(0, c.input(0).WithNewDim(-1, bytes / static_cast<int64_t>(SizeOf(c.output_type(0)))));
}

// With a second input, each string is cut or padded to that length.
void RawCpu(KernelContext& k) {
  const std::span<const String> strings = k.input(0).values<String>();
  const DType dtype = k.output_type(0);
  const bool pads = k.num_inputs() > 1;
  if (pads && k.input(1).ToInt() <= 0) throw InvalidArgument("fixed_length must be positive");
  const size_t first_length = strings.empty() ? 0 : strings[0].size();
  const size_t length = pads ? k.input(1).ToInt() : first_length, width = SizeOf(dtype);
  if (length % width != 0) throw InvalidArgument(length, " bytes aren't a whole number of ", dtype);
  Tensor& out =
      k.output(0, PartialShape(k.input(0).shape()).WithNewDim(-1, static_cast<int64_t>(length / width)).ToShape());
  if (pads) FillZeros(out);
  const std::span<char> bytes(MutableAt(out, 0), out.byte_size());
  for (size_t i = 0; i < strings.size(); ++i) {
    if (!pads && strings[i].size() != length) {
      throw InvalidArgument("the strings must be equally long, but the first has ", length, " bytes and string ", i,
                            " has ", strings[i].size());
    }
    strings[i].view().copy(bytes.data() + i * length, length);
  }
  if (dtype == DType::kBool) std::ranges::transform(bytes, bytes.begin(), [](char byte) { return byte != 0; });
  if (k.attr<bool>("little_endian")) return;
  const size_t part = IsComplex(dtype) ? width / 2 : width;
  for (size_t at = 0; at < bytes.size(); at += part) std::ranges::reverse(bytes.subspan(at, part));
}

// Removes one field, and leaves the delimiter after it.
std::string TakeField(std::string_view& line, char delimiter, bool quotes) {
  if (!quotes || !line.starts_with('"')) {
    const std::string_view field = line.substr(0, line.find(delimiter));
    if (field.find_first_of(quotes ? "\"\r\n" : "\r\n") != std::string_view::npos) {
      throw InvalidArgument("a field that holds a quote or a line break must be in quotes");
    }
    line.remove_prefix(field.size());
    return std::string(field);
  }
  for (std::string field;; field += '"') {
    const size_t quote = line.find('"', 1);
    if (quote == std::string_view::npos) throw InvalidArgument("a field has no closing quote");
    field += line.substr(1, quote - 1);
    line.remove_prefix(quote + 1);
    if (line.empty() || line.starts_with(delimiter)) return field;
    if (!line.starts_with('"')) throw InvalidArgument("a quote inside a field must be doubled");
  }
}

std::vector<std::string> Fields(const KernelContext& k, std::string_view line) {
  const Dims& wanted = k.attr<Dims>("select_cols");
  std::vector<std::string> fields;
  line.remove_prefix(std::min(line.size(), line.find_first_not_of("\r\n")));
  for (int64_t column = 0, more = !line.empty(); more && (wanted.empty() || column <= wanted.back()); ++column) {
    std::string field = TakeField(line, k.attr<std::string>("field_delim")[0], k.attr<bool>("use_quote_delim"));
    if (wanted.empty() || std::ranges::binary_search(wanted, column)) fields.push_back(std::move(field));
    more = !line.empty();
    line.remove_prefix(more);
  }
  return fields;
}

void CsvShape(ShapeContext& c) {
  const Dims& columns = c.attr<Dims>("select_cols");
  if (c.attr<std::string>("field_delim").size() != 1) throw InvalidArgument("the delimiter must be one character");
  if (!columns.empty() && (columns.size() != c.num_outputs() || columns[0] < 0 ||
                           std::ranges::adjacent_find(columns, std::greater_equal()) != columns.end())) {
    throw InvalidArgument("select_cols must be ", c.num_outputs(), " rising column numbers, but is ", columns);
  }
  for (int i = 0; i < c.num_outputs(); ++i) {
    if (c.WithRankAtMost(c.input(i + 1), 1).size().value() > 1) {
      throw InvalidArgument("column ", i, " may have one default, but has ", c.input(i + 1).size());
    }
    c.set_output(i, c.input(0));
  }
}

void CsvCpu(KernelContext& k) {
  for (int i = 0; i < k.num_outputs(); ++i) k.output(i);
  for (int64_t row = 0; row < k.input(0).size(); ++row) {
    try {
      const std::vector<std::string> fields = Fields(k, k.input(0).values<String>()[row]);
      if (std::ssize(fields) != k.num_outputs()) {
        throw InvalidArgument("wanted ", k.num_outputs(), " fields, but found ", fields.size());
      }
      for (int i = 0; i < k.num_outputs(); ++i) {
        const bool missing = fields[i].empty() || fields[i] == k.attr<std::string>("na_value");
        if (missing && k.input(i + 1).size() == 0) throw InvalidArgument("field ", i, " is required, but missing");
        if (missing) {
          CopyElements(k.input(i + 1), 0, k.output(i), row, 1);
        } else {
          ParseElement(fields[i], k.output(i), row);
        }
      }
    } catch (const Error& error) {
      throw error.WithContext(StrCat("record ", row));
    }
  }
}

std::string Inflated(std::string_view bytes, bool gzip) {
  constexpr int kGzipHeader = 16;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data())),
                  .avail_in = static_cast<uInt>(bytes.size())};
  if (inflateInit2(&stream, MAX_WBITS + (gzip ? kGzipHeader : 0)) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_streamp)> guard(&stream, inflateEnd);
  std::string plain;
  std::array<char, 1 << 14> chunk;
  for (int status = bytes.empty() ? Z_STREAM_END : Z_OK; status != Z_STREAM_END || stream.avail_in > 0;) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // Streams may follow one another.
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) throw DataLoss("the compressed data is damaged or cut short");
    plain.append(chunk.data(), chunk.size() - stream.avail_out);
    MemoryLimit::Check(std::ssize(plain), 1);
    if (plain.size() > kMaxInflatedBytes)
      throw ResourceExhausted("the data unpacks to more than the limit of ", kMaxInflatedBytes >> 30, " GiB");
  }
  return plain;
}

void CompressedCpu(KernelContext& k) {
  const auto& kind = k.attr<std::string>("compression_type");
  if (kind.empty()) return k.set_output(0, k.input(0));
  std::ranges::transform(k.input(0).values<String>(), k.output(0).mutable_values<String>().begin(),
                         [&](std::string_view bytes) { return Inflated(bytes, kind == "GZIP"); });
}

// Converting directly, and not through a message, keeps the features in their order.
void JsonExampleCpu(KernelContext& k) {
  namespace util = google::protobuf::util;
  const google::protobuf::Descriptor& type = *proto::Example::descriptor();
  const std::unique_ptr<util::TypeResolver> types(util::NewTypeResolverForDescriptorPool("types", type.file()->pool()));
  for (int64_t i = 0; i < k.output(0).size(); ++i) {
    const std::string json(k.input(0).values<String>()[i]);
    std::string bytes;
    const auto status = util::JsonToBinaryString(types.get(), "types/" + type.full_name(), json, &bytes);
    if (!status.ok()) throw InvalidArgument("string ", i, " isn't a tf.Example in JSON: ", status.ToString());
    k.output(0).mutable_values<String>()[i] = bytes;
  }
}

void ParseTensorCpu(KernelContext& k) {
  Tensor tensor = ParseTensor(k.input(0).scalar<String>());
  if (tensor.dtype() != k.output_type(0))
    throw InvalidArgument("it holds ", tensor.dtype(), ", not ", k.output_type(0));
  k.set_output(0, std::move(tensor));
}

void SerializeTensorCpu(KernelContext& k) { k.output(0).mutable_values<String>()[0] = SerializeTensor(k.input(0)); }

}  // namespace

std::string SerializeTensor(const Tensor& tensor, bool pack_strings) {
  proto::TensorProto message;
  message.set_dtype(static_cast<proto::DataType>(tensor.dtype()));
  ShapeToProto(tensor.shape(), message.mutable_tensor_shape());
  if (IsPlain(tensor.dtype())) {
    message.set_tensor_content(tensor.data(), tensor.byte_size());
  } else if (tensor.dtype() == DType::kString && pack_strings) {
    for (const String& text : tensor.values<String>()) AppendVarint(*message.mutable_tensor_content(), text.size());
    for (const String& text : tensor.values<String>()) message.mutable_tensor_content()->append(text.view());
  } else {
    TensorToProto(tensor, &message);
  }
  return ToBinary(message);
}

Tensor ParseTensor(std::string_view bytes) {
  proto::TensorProto message;
  if (!TryParseBinary(bytes, message)) throw InvalidArgument("it isn't a serialized tensor");
  return TensorFromProto(std::move(message));
}

void RegisterDecodingOps(OpRegistry& registry) {
  const Specs raw = {"out_type: {numbertype, bool}", "little_endian: bool = true"};
  Define(registry, "DecodeRaw", {"bytes: string"}, {"output: out_type"}, raw).Shape(RawShape).Cpu(RawCpu);
  Define(registry, "DecodePaddedRaw", {"input_bytes: string", "fixed_length: int32"}, {"output: out_type"}, raw)
      .Shape(RawShape)
      .Cpu(RawCpu);
  Define(registry, "DecodeCSV", {"records: string", "record_defaults: OUT_TYPE"}, {"output: OUT_TYPE"},
         {"OUT_TYPE: list({float, double, int32, int64, string}) >= 1", "field_delim: string = ','",
          "use_quote_delim: bool = true", "na_value: string = ''", "select_cols: list(int) = []"})
      .Shape(CsvShape)
      .Cpu(CsvCpu);
  Define(registry, "DecodeCompressed", {"bytes: string"}, {"output: string"},
         {"compression_type: {'', 'ZLIB', 'GZIP'} = ''"})
      .Shape(UnchangedShape)
      .Cpu(CompressedCpu);
  Define(registry, "DecodeJSONExample", {"json_examples: string"}, {"binary_examples: string"})
      .Shape(UnchangedShape)
      .Cpu(JsonExampleCpu);
  Define(registry, "ParseTensor", {"serialized: string"}, {"output: out_type"}, {"out_type: type"})
      .Shape([](ShapeContext& c) { c.InputOfRank(0, 0); })
      .Cpu(ParseTensorCpu);
  Define(registry, "SerializeTensor", {"tensor: T"}, {"serialized: string"}, {"T: type"})
      .Shape(ScalarShape)
      .Cpu(SerializeTensorCpu);
}

}  // namespace sluice::internal
