// Lists, tables and queues of tensors. Each is a small handle to nodes of a graph.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

// A list that is itself a value, so a change returns a new one. Pass handle() through a loop as one of its variables.
class TensorList {
 public:
  // Elements that are never set read as zeros.
  TensorList(const Scope& s, DType dtype, const PartialShape& element_shape, const Input& size = 0);
  // One element for each row of `value`.
  static TensorList Unstack(const Scope& s, const Input& value);

  Output handle() const { return handle_; }
  TensorList WithHandle(Output handle) const { return {handle, dtype_, element_shape_}; }

  Output Size(const Scope& s) const;
  Output Get(const Scope& s, const Input& index) const;
  Output Gather(const Scope& s, const Input& indices) const;
  Output Stack(const Scope& s) const;
  [[nodiscard]] TensorList Set(const Scope& s, const Input& index, const Input& value) const;
  [[nodiscard]] TensorList Push(const Scope& s, const Input& value) const;
  // The rest, and the last element.
  std::pair<TensorList, Output> Pop(const Scope& s) const;

 private:
  TensorList(Output handle, DType dtype, PartialShape element_shape)
      : handle_(handle), dtype_(dtype), element_shape_(std::move(element_shape)) {}
  Operation Apply(const Scope& s, std::string_view op, InputList inputs) const;

  Output handle_;
  DType dtype_;
  PartialShape element_shape_;
};

// A map from strings or integers to scalars, which a session keeps between runs.
class LookupTable {
 public:
  // An empty one that can change.
  LookupTable(const Scope& s, DType key_type, DType value_type);
  // One that is filled once, from two vectors, by running initializer(). A model that is loaded runs that itself.
  static LookupTable Fixed(const Scope& s, const Input& keys, const Input& values);

  Operation initializer() const { return initializer_; }

  Output Find(const Scope& s, const Input& keys, const Input& otherwise) const;
  Output Size(const Scope& s) const;
  Operation Insert(const Scope& s, const Input& keys, const Input& values) const;
  Operation Remove(const Scope& s, const Input& keys) const;
  // All the keys, and all the values.
  std::pair<Output, Output> Export(const Scope& s) const;

 private:
  explicit LookupTable(Output handle) : handle_(handle) {}
  Output Typed(const Scope& s, const Input& input, AttrName type) const;

  Output handle_;
  Operation initializer_;
};

struct QueueOptions {
  int64_t capacity = -1;
  // Needed for batches, which are padded along any size that is unknown.
  std::vector<PartialShape> shapes;
  // If it is 0 or more, elements leave in random order, and this many stay until the queue is closed.
  int64_t shuffle_among = -1;
};

// Tuples of tensors that pass between the runs of a session. A run that finds it full or empty waits for another
// thread's run, or for its own timeout or stop token.
class Queue {
 public:
  Queue(const Scope& s, std::vector<DType> types, const QueueOptions& options = {});

  Operation Enqueue(const Scope& s, const InputList& tuple) const;
  Operation EnqueueMany(const Scope& s, const InputList& batch) const;
  // Runs of these fail with kOutOfRange once it is closed and has too few.
  std::vector<Output> Dequeue(const Scope& s) const;
  std::vector<Output> DequeueMany(const Scope& s, const Input& count) const;
  Output Size(const Scope& s) const;
  Operation Close(const Scope& s) const;

 private:
  Operation Put(const Scope& s, std::string_view op, const InputList& values) const;

  Output handle_;
  std::vector<DType> types_;
};

}  // namespace sluice::ops
