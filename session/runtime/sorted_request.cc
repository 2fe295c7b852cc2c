#include "session/runtime/sorted_request.h"

#include <algorithm>
#include <numeric>

namespace sluice::internal {
namespace {

// A null handle sorts first, for planning to refuse.
int IdOf(Operation op) { return op ? NodeOf(op).id : -1; }
std::pair<int, int> KeyOf(Output tensor) { return {IdOf(tensor.op()), tensor.index()}; }

std::vector<size_t> SortedPlaces(std::span<const Output> tensors) {
  std::vector<size_t> places(tensors.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, {}, [&](size_t place) { return KeyOf(tensors[place]); });
  return places;
}

}  // namespace

bool SortedRequest::IsSorted(const Request& request) {
  return std::ranges::is_sorted(request.feeds, {}, KeyOf) && std::ranges::is_sorted(request.fetches, {}, KeyOf) &&
         std::ranges::is_sorted(request.targets, {}, IdOf);
}

SortedRequest::SortedRequest(const Request& request, std::span<const Tensor* const> values)
    : targets_(request.targets.begin(), request.targets.end()),
      any_shapes_(request.any_shapes),
      fetch_places_(SortedPlaces(request.fetches)) {
  feeds_.reserve(values.size());
  values_.reserve(values.size());
  for (const size_t place : SortedPlaces(request.feeds)) {
    feeds_.push_back(request.feeds[place]);
    values_.push_back(values[place]);
  }
  fetches_.reserve(fetch_places_.size());
  for (const size_t place : fetch_places_) fetches_.push_back(request.fetches[place]);
  std::ranges::sort(targets_, {}, IdOf);
}

void SortedRequest::Unsort(std::span<Tensor> sorted, std::span<Tensor> results) const {
  for (size_t i = 0; i < sorted.size(); ++i) results[fetch_places_[i]] = std::move(sorted[i]);
}

}  // namespace sluice::internal
