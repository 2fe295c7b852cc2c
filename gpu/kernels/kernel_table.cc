#include "gpu/kernels/kernel_table.h"

#include <algorithm>

namespace sluice::internal::gpu {
namespace {

bool IsIndexArgument(const ArgDef& arg) {
  constexpr std::string_view kIndexTypes[] = {"Tindices", "Tidx", "TI", "Tlabels", "Tlen", "output_type", "index_type"};
  return std::ranges::count(kIndexTypes, arg.type_attr) > 0;
}

}  // namespace

KernelTable::Entry& KernelTable::Entry::OnHost(Names arguments) {
  kernel_.on_host.insert(kernel_.on_host.end(), arguments);
  return *this;
}

KernelTable::Entry& KernelTable::Entry::Anywhere(Names inputs) {
  kernel_.anywhere.insert(kernel_.anywhere.end(), inputs);
  return *this;
}

KernelTable::Entry& KernelTable::Entry::AndLists() {
  takes_lists_ = true;
  return *this;
}

KernelTable::Entry& KernelTable::Entry::OwnTypeOnly() {
  kernel_.can_stand_in = false;
  return *this;
}

KernelTable::Entry& KernelTable::Entry::If(Test test) {
  test_ = test;
  return *this;
}

KernelTable::Entry& KernelTable::Add(std::string_view op, std::vector<DType> types, Kernel kernel) {
  Entry& entry = entries_[std::string(op)];
  entry.kernel_.kernel = std::move(kernel);
  entry.types_ = std::move(types);
  return entry;
}

const GpuKernel* KernelTable::Find(const Node& node) const {
  const auto found = entries_.find(node.op);
  if (found == entries_.end()) return nullptr;
  const Entry& entry = found->second;
  // An argument's type is either fixed, and so known to the kernel, or an attribute's.
  const auto fits = [&](const ArgDef& arg) {
    if (arg.type_attr.empty() || std::ranges::count(entry.kernel_.on_host, arg.name) > 0) return true;
    const AttrValue& attr = *node.attrs.Find(arg.type_attr);
    if (!attr.is<DType>()) return true;
    const DType dtype = attr.get<DType>();
    if (dtype == DType::kVariant) return entry.takes_lists_;
    if (IsIndexArgument(arg)) return dtype == DType::kInt32 || dtype == DType::kInt64;
    return entry.types_.empty() ? IsPlain(dtype) : std::ranges::count(entry.types_, dtype) > 0;
  };
  const bool takes = std::ranges::all_of(node.def->inputs, fits) && std::ranges::all_of(node.def->outputs, fits);
  return takes && (!entry.test_ || entry.test_(node)) ? &entry.kernel_ : nullptr;
}

}  // namespace sluice::internal::gpu
