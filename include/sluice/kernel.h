#pragma once

#include <concepts>
#include <functional>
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

  // What `make` returns, for a one-step kernel that has a little to remember. Only this run sees the object, which is
  // made again when an input's shape changes, or a value that the shape function read.
  template <typename Make>
  auto& Memo(const Make& make) {
    using T = decltype(make());
    std::shared_ptr<void>& memo = MemoSlot();
    if (!memo) memo = std::shared_ptr<T>(new T(make()));
    return *static_cast<T*>(memo.get());
  }
  // The same, but made once for the node in the whole session, such as a random generator. Concurrent runs share it.
  template <typename Make>
  auto& Shared(const Make& make) {
    using T = decltype(make());
    return *static_cast<T*>(SharedObject([&] { return std::shared_ptr<void>(new T(make())); }));
  }

  // The engine's side, for built-in ops.
  internal::RunContext& run() const { return run_; }
  const internal::Node& node() const;
  // Whether input `i` may be overwritten or kept, since nothing else will read its memory.
  bool OwnsInput(int i) const;
  // Lets go of input `i`, if no later node reads it. Returns whether it did.
  bool ReleaseInput(int i);

 private:
  friend class PrepareContext;
  using Maker = FunctionRef<std::shared_ptr<void>()>;

  Resource& AnyResource(int i) const;
  [[noreturn]] void ThrowWrongResource(int i) const;
  std::shared_ptr<void>& MemoSlot();
  void* SharedObject(Maker make);

  const internal::Call& call_;
  internal::CallState& state_;
  internal::RunContext& run_;
  const Attrs& attrs_;
  Tensor* slots_;
  std::span<const internal::Operand> inputs_;
  int num_outputs_;
};

// What the first step of a two-step kernel sees: the node, its shapes, and those of its inputs that don't change.
class PrepareContext {
 public:
  explicit PrepareContext(KernelContext& k) : k_(k) {}

  const std::string& op() const { return k_.op(); }
  const Attrs& attrs() const { return k_.attrs(); }
  template <typename T>
  const T& attr(AttrName name) const {
    return k_.attr<T>(name);
  }

  int num_inputs() const { return k_.num_inputs(); }
  DType input_type(int i) const { return k_.input(i).dtype(); }
  const Shape& input_shape(int i) const { return k_.input(i).shape(); }
  // The value of input `i`, if the kernel will be prepared again before that changes: a constant, weights that the plan
  // only reads, or a value that the shape function read. Otherwise null. Don't keep the pointer.
  const Tensor* value(int i) const;
  // Whether that isn't null.
  bool has_value(int i) const;

  int num_outputs() const { return k_.num_outputs(); }
  DType output_type(int i) const { return k_.output_type(i); }
  const Shape& output_shape(int i) const { return k_.output_shape(i); }
  ThreadPool& pool() const { return k_.pool(); }

  // What `make` derives from value(i), such as packed weights. Concurrent runs share the object, which lasts until the
  // kernel is next prepared. Null if the input changes too often to repay it. `key` stands for anything else that the
  // object depends on.
  template <typename Make>
  const auto* Packed(int i, uint64_t key, const Make& make) {
    using T = decltype(make());
    return static_cast<const T*>(PackedObject(i, key, [&] { return std::shared_ptr<void>(new T(make())); }));
  }

  // The engine's side, for built-in ops.
  internal::RunContext& run() const { return k_.run(); }
  // Input `i`, whose elements may be absent, for a kernel that will read them only as it has packed them.
  const Tensor& OnlyPacked(int i);
  bool is_only_packed(int i) const { return i < 64 && (only_packed_ >> i & 1) != 0; }

 private:
  const void* PackedObject(int i, uint64_t key, KernelContext::Maker make);

  KernelContext& k_;
  uint64_t only_packed_ = 0;
};

using KernelFn = void (*)(KernelContext&);

// How a device computes an op. It is made from a function or a closure, of either of two forms:
//
//   void Run(KernelContext&)       computes the outputs. Many threads may call it at once.
//   auto Prepare(PrepareContext&)  chooses a method and packs weights, and returns a Run that only computes. Each run
//                                  in flight prepares its own, so that Run may keep state. It is prepared again when a
//                                  shape changes, or a value that it could see.
class Kernel {
 public:
  using Run = std::function<void(KernelContext&)>;
  using Prepare = std::function<Run(PrepareContext&)>;

  Kernel() = default;
  Kernel(KernelFn run) : run_(run) {}
  template <std::invocable<KernelContext&> Closure>
    requires(!std::is_pointer_v<Closure>)
  Kernel(Closure run) {
    // Going through a pointer spares the compiler an instantiation for each of hundreds of lambdas.
    if constexpr (std::convertible_to<Closure, KernelFn>) {
      run_ = static_cast<KernelFn>(run);
    } else {
      run_ = std::move(run);
    }
  }
  template <typename Closure>
    requires(!std::invocable<Closure, KernelContext&> && std::invocable<Closure, PrepareContext&>)
  Kernel(Closure prepare) : prepare_(std::move(prepare)) {}

  explicit operator bool() const { return run_ || prepare_; }
  // A kernel has one of these.
  const Run& run() const { return run_; }
  const Prepare& prepare() const { return prepare_; }

 private:
  Run run_;
  Prepare prepare_;
};

// The Prepare of a class that is constructed from a PrepareContext, and has a method Run(KernelContext&).
template <typename Steps>
Kernel::Run Prepared(PrepareContext& p) {
  return [steps = Steps(p)](KernelContext& k) mutable { steps.Run(k); };
}

}  // namespace sluice
