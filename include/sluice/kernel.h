#pragma once

#include <memory>
#include <span>
#include <typeinfo>

#include "sluice/attr.h"
#include "sluice/dispatch.h"
#include "sluice/thread_pool.h"

namespace sluice {
namespace internal {

struct Call;
struct CallState;
struct Node;
class RunContext;

// Where an input is, and whether this is its last use.
struct Operand {
  int32_t slot = 0;
  bool last_use = false;
};

}  // namespace internal

// What a kernel works with, for one execution of one node. Inputs and outputs are numbered flat, a list's members one
// by one. To fail, throw an Error that says what was wanted and what was found: the engine adds the node.
class KernelContext {
 public:
  KernelContext(const internal::Call& call, internal::CallState& state, Tensor* slots, internal::RunContext& run);

  const std::string& name() const;
  const std::string& op() const;
  const Attrs& attrs() const { return attrs_; }
  template <typename T>
  const T& attr(AttrName name) const {
    return attrs_.Get<T>(name);
  }

  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  const Tensor& input(int i) const { return slots_[inputs_[i].slot]; }
  // The object behind a handle or a `Ref(T)` input. Throws kInvalidArgument if it is not a T.
  template <typename T>
  T& resource(int i) const {
    Resource& resource = AnyResource(i);
    if (typeid(resource) == typeid(T)) return static_cast<T&>(resource);
    if (T* derived = dynamic_cast<T*>(&resource)) return *derived;
    ThrowWrongResource(i);
  }

  int num_outputs() const { return num_outputs_; }
  DType output_type(int i) const;
  // What the shape function gave. Throws kInternal if it left this output's shape open.
  const Shape& output_shape(int i) const;
  // False if nothing reads output `i`, which may then be left out. Every other output must be made.
  bool needs_output(int i) const;
  // Makes output `i` on the first call, with numbers unset, and returns the same tensor afterwards.
  Tensor& output(int i);
  // The same, for an output that the kernel sizes.
  Tensor& output(int i, const Shape& shape);
  // The same, but in the memory of one of `inputs` if that has the same type and size, and nothing else will read it.
  Tensor& OutputReusing(int i, std::initializer_list<int> inputs);
  // Makes output `i` a tensor that exists already, or a view of one.
  void set_output(int i, Tensor value);

  // A tensor from the run's memory pool, for scratch or for a result. Its data is 64-byte aligned if it has over 16.
  Tensor Allocate(DType dtype, const Shape& shape);
  ThreadPool& pool() const;

  // Three caches, each of one object, which `make` returns when there is none:

  // Private to this run, and dropped when an input's shape changes, or a value that the shape function read.
  template <typename Make>
  auto& Memo(const Make& make) {
    using T = decltype(make());
    std::shared_ptr<void>& memo = MemoSlot();
    if (!memo) memo = std::shared_ptr<T>(new T(make()));
    return *static_cast<T*>(memo.get());
  }
  // One for the node in the whole session, such as a random generator. Concurrent runs share it.
  template <typename Make>
  auto& Shared(const Make& make) {
    using T = decltype(make());
    return *static_cast<T*>(SharedObject([&] { return std::shared_ptr<void>(new T(make())); }));
  }
  // Derived from the value of input `i`, such as packed weights, and shared by runs. Null if that value may change from
  // run to run. It is made again when `key` changes, which stands for anything else that it depends on.
  template <typename Make>
  const auto* Packed(int i, uint64_t key, const Make& make) {
    using T = decltype(make());
    return static_cast<const T*>(PackedObject(i, key, [&] { return std::shared_ptr<void>(new T(make())); }));
  }

  // The engine's side, for built-in ops.
  internal::RunContext& run() const { return run_; }
  const internal::Node& node() const;
  // Whether input `i` may be overwritten or kept, since nothing else will read its memory.
  bool OwnsInput(int i) const;

 private:
  using Maker = FunctionRef<std::shared_ptr<void>()>;

  Resource& AnyResource(int i) const;
  [[noreturn]] void ThrowWrongResource(int i) const;
  std::shared_ptr<void>& MemoSlot();
  void* SharedObject(Maker make);
  const void* PackedObject(int i, uint64_t key, Maker make);

  const internal::Call& call_;
  internal::CallState& state_;
  internal::RunContext& run_;
  const Attrs& attrs_;
  Tensor* slots_;
  std::span<const internal::Operand> inputs_;
  int num_outputs_;
};

}  // namespace sluice
