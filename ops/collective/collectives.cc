// Ops that every rank runs together. A plan turns its AllReduce nodes into starts and finishes, a pair for each bucket.
#include "ops/collective/collectives.h"

#include <numeric>

#include "core/copy.h"
#include "distributed/world/world.h"
#include "graph/schema/run_context.h"
#include "ops/common/schema.h"
#include "sluice/distributed.h"
#include "sluice/op_traits.h"

namespace sluice {
namespace internal {
namespace {

class HostLink final : public Link {
 public:
  const char* name() const override { return "MPI"; }

  std::unique_ptr<PendingSum> StartSum(KernelContext&, const std::string& what, Tensor values,
                                       double weight) const override {
    return std::make_unique<Sum>(World::Get().StartSum(what, std::move(values), weight));
  }
  Tensor Gather(KernelContext& k, Tensor all, const Dims& counts) const override {
    return World::Get().Gather(std::move(all), counts, k.run().poll);
  }
  Tensor Broadcast(KernelContext& k, Tensor values, int root) const override {
    return World::Get().Broadcast(std::move(values), root, k.run().poll);
  }

 private:
  struct Sum final : PendingSum {
    explicit Sum(std::shared_ptr<World::Transfer> transfer) : transfer(std::move(transfer)) {}
    Tensor Finish(KernelContext& k) override { return World::Get().Wait(*transfer, k.run().poll); }

    std::shared_ptr<World::Transfer> transfer;
  };
};

// Tensors that are summed as one.
struct Bucket final : Resource {
  std::string Describe() const override { return "an all-reduce that is under way"; }

  DType dtype = DType::kInvalid;
  std::vector<Shape> shapes;
  std::unique_ptr<PendingSum> sum;
};

// What the ranks must agree on. The name is last, since a long text is cut short.
std::string Describe(const KernelContext& k, const Link& link, std::string_view kind, const std::string& shapes) {
  return StrCat(kind, " of ", k.input(0).dtype(), shapes, " by ", link.name(), " in '", k.name(), "'");
}

// The first `count` inputs end to end, in memory that the kernel may overwrite.
Tensor Packed(KernelContext& k, int count) {
  if (count == 1 && k.OwnsInput(0)) return k.input(0);
  int64_t size = 0;
  for (int i = 0; i < count; ++i) size += k.input(i).size();
  Tensor packed = k.Allocate(k.input(0).dtype(), {size});
  for (int64_t i = 0, at = 0; i < count; at += k.input(i++).size())
    CopyElements(k.input(i), 0, packed, at, k.input(i).size());
  return packed;
}

// The weight is the last input.
void Start(KernelContext& k, const Link& link, Bucket& bucket) {
  const int count = k.num_inputs() - 1;
  const double weight = k.input(count).scalar<double>();
  if (IsInteger(k.input(0).dtype()) && weight != 0 && weight != 1) {
    throw InvalidArgument("the weight of integers must be 0 or 1, but is ", weight);
  }
  bucket.dtype = k.input(0).dtype();
  std::string shapes;
  for (int i = 0; i < count; ++i) shapes += ToString(bucket.shapes.emplace_back(k.input(i).shape()));
  bucket.sum = link.StartSum(k, Describe(k, link, "an all-reduce", shapes), Packed(k, count), weight);
}

void Finish(KernelContext& k, Bucket& bucket) {
  const Tensor sums = std::exchange(bucket.sum, nullptr)->Finish(k);
  for (int64_t i = 0, at = 0; i < std::ssize(bucket.shapes); at += bucket.shapes[i++].size())
    k.set_output(static_cast<int>(i), sums.View(at, bucket.shapes[i]));
}

void FinishKernel(KernelContext& k) {
  auto& bucket = k.resource<Bucket>(0);
  if (!bucket.sum || std::ssize(bucket.shapes) != k.num_outputs() || bucket.dtype != k.output_type(0)) {
    throw InvalidArgument("it is not the one finish of the all-reduce that it is given");
  }
  Finish(k, bucket);
}

void AllReduceShape(ShapeContext& c) {
  c.InputOfRank(1, 0);
  c.set_output(0, c.input(0));
}

void StartShape(ShapeContext& c) {
  c.InputOfRank(c.num_inputs() - 1, 0);
  c.set_output(0, {});
}

void AllGatherShape(ShapeContext& c) {
  const PartialShape shape = c.WithRankAtLeast(c.input(0), 1);
  c.set_output(0, shape.has_rank() ? shape.WithDim(0, {}) : shape);
  c.set_output(1, {});
}

void FromRootShape(ShapeContext& c) {
  c.set_output(0, c.input(0));
  c.set_output(1, {});
}

void BatchShareCpu(KernelContext& k) {
  const double share = World::Get().share;
  k.set_output(0, Tensor::Scalar(share));
  k.set_output(1, Tensor::Scalar(share > 0 ? 1.0 : 0.0));
}

template <void (*kKernel)(KernelContext&, const Link&)>
void OnHost(KernelContext& k) {
  kKernel(k, HostLink());
}

}  // namespace

void AllReduceKernel(KernelContext& k, const Link& link) {
  Bucket bucket;
  Start(k, link, bucket);
  Finish(k, bucket);
}

void StartAllReduceKernel(KernelContext& k, const Link& link) {
  k.set_output(0, Tensor::Scalar(Handle::Make<Bucket>()));
  Start(k, link, static_cast<Bucket&>(*k.output(0).scalar<Handle>().get()));
}

void AllGatherKernel(KernelContext& k, const Link& link) {
  const Tensor& x = k.input(0);
  World& world = World::Get();
  Dims dims = x.shape().dims();
  const std::string rows = ToString(PartialShape(x.shape()).WithDim(0, {}));
  Dims counts = world.Meet(Describe(k, link, "an all-gather", rows), dims[0], k.run().poll);
  const int64_t first_row = std::accumulate(counts.begin(), counts.begin() + world.place().rank, int64_t{0});
  const int64_t width = x.shape().size(1, x.rank());
  dims[0] = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  for (int64_t& count : counts) count *= width;

  Tensor all = k.Allocate(x.dtype(), dims);
  CopyElements(x, 0, all, first_row * width, x.size());
  k.set_output(0, link.Gather(k, std::move(all), counts));
  k.set_output(1, Tensor::Scalar(first_row));
}

void BroadcastKernel(KernelContext& k, const Link& link) {
  World& world = World::Get();
  const int64_t root = k.attr<int64_t>("root");
  if (root >= world.place().size) {
    throw InvalidArgument("the root must be a rank, from 0 to ", world.place().size - 1, ", but is ", root);
  }
  const Shape& shape = k.input(0).shape();
  world.Meet(Describe(k, link, StrCat("rank ", root, "'s broadcast"), ToString(shape)), 0, k.run().poll);
  k.set_output(0, link.Broadcast(k, Packed(k, 1), static_cast<int>(root)).Reshaped(shape));
  k.set_output(1, Tensor::Scalar(world.place().rank == root));
}

void RegisterCollectiveOps(OpRegistry& registry) {
  constexpr std::string_view kSummable = "T: {floattype, int32, int64}", kPlain = "T: {numbertype, bool}";
  Define(registry, "AllReduce", {"input: T", "weight: double"}, {"sum: T"}, {kSummable})
      .Is(Trait::kCollective)
      .Shape(AllReduceShape)
      .Cpu(OnHost<AllReduceKernel>)
      .Effects({Effect::kVisibleOutside});
  Define(registry, "AllGather", {"input: T"}, {"output: T", "first_row: int64"}, {kPlain})
      .Is(Trait::kCollective)
      .Shape(AllGatherShape)
      .Cpu(OnHost<AllGatherKernel>)
      .Effects({Effect::kVisibleOutside});
  Define(registry, "Broadcast", {"input: T"}, {"output: T", "is_root: bool"}, {kPlain, "root: int >= 0 = 0"})
      .Is(Trait::kCollective)
      .Shape(FromRootShape)
      .Cpu(OnHost<BroadcastKernel>)
      .Effects({Effect::kVisibleOutside});

  Define(registry, "_StartAllReduce", {"inputs: N * T", "weight: double"}, {"bucket: resource"},
         {"N: int >= 1", kSummable})
      .Is(Trait::kCollective)
      .Is(Trait::kPlanOnly)
      .Shape(StartShape)
      .Cpu(OnHost<StartAllReduceKernel>)
      .Effects({Effect::kVisibleOutside});
  Define(registry, "_FinishAllReduce", {"bucket: resource"}, {"sums: N * T"}, {"N: int >= 1", kSummable})
      .Is(Trait::kPlanOnly)
      .Cpu(FinishKernel)
      .Effects({Effect::kVisibleOutside, Effect::kMayBlock});
  // The weights that turn the ranks' means, and their sums, into the whole batch's.
  Define(registry, "_BatchShare", {}, {"of_mean: double", "of_sum: double"})
      .Is(Trait::kPlanOnly)
      .Shape(ScalarShape)
      .Cpu(BatchShareCpu)
      .Effects({Effect::kReadsState});
}

}  // namespace internal

Output ops::AllReduce(const Scope& s, const Input& x, const Input& weight) {
  const Scope inner = s.Unnamed();
  const Output given = inner.Resolve(weight, DType::kDouble);
  const bool converts = given.dtype() != DType::kDouble;
  return s.Apply("AllReduce", {x, converts ? inner.Apply("Cast", {given}, {{"DstT", DType::kDouble}}) : given});
}

Output ops::AllGather(const Scope& s, const Input& x) { return s.Apply("AllGather", {x}); }

Output ops::Broadcast(const Scope& s, const Input& x, int root) { return s.Apply("Broadcast", {x}, {{"root", root}}); }

}  // namespace sluice
