#include "tsp/tour.h"

namespace ptr_fast::tsp {

Order SegmentedTour::order() const {
  Order order;
  order.reserve(cities_.size());
  for (int index : sequence_) {
    const Segment& segment = segments_[index];
    const int direction = segment.direction();
    for (int slot = segment.ends[0]; slot != segment.ends[1] + direction; slot += direction) {
      order.push_back(cities_[slot]);
    }
  }
  return order;
}

void SegmentedTour::lay_out(Order order) {
  cities_ = std::move(order);
  const int n = static_cast<int>(cities_.size());
  segments_.clear();
  for (int first = 0, index = 0; first < n; first += stride_, ++index) {
    const int last = std::min(first + stride_, n) - 1;
    segments_.push_back({{first, last}, index});
    for (int slot = first; slot <= last; ++slot) homes_[cities_[slot]] = {slot, index};
  }
  sequence_ = all_cities(static_cast<int>(segments_.size()));
}

bool SegmentedTour::reverse_within_segment(int first, int last) {
  if (homes_[first].segment != homes_[last].segment || place(first) > place(last)) return false;
  const int low = std::min(homes_[first].slot, homes_[last].slot);
  const int high = std::max(homes_[first].slot, homes_[last].slot);
  std::reverse(cities_.begin() + low, cities_.begin() + high + 1);
  for (int slot = low; slot <= high; ++slot) homes_[cities_[slot]].slot = slot;
  return true;
}

void SegmentedTour::split_before(int city) {
  const auto [slot, index] = homes_[city];
  const Segment whole = segments_[index];
  if (slot == whole.ends[0]) return;
  const std::array<Segment, 2> parts{Segment{{whole.ends[0], slot - whole.direction()}, whole.rank},
                                     Segment{{slot, whole.ends[1]}, whole.rank + 1}};
  const int smaller = std::abs(slot - whole.ends[0]) > std::abs(slot - whole.ends[1]);
  const int fresh = static_cast<int>(segments_.size());
  segments_[index] = parts[1 - smaller];
  segments_.push_back(parts[smaller]);
  const auto [low, high] = std::minmax(parts[smaller].ends[0], parts[smaller].ends[1]);
  for (int moved = low; moved <= high; ++moved) homes_[cities_[moved]].segment = fresh;
  sequence_.insert(sequence_.begin() + parts[smaller].rank, fresh);
  for (int rank = whole.rank; rank <= fresh; ++rank) segments_[sequence_[rank]].rank = rank;
}

void SegmentedTour::reverse(int first, int last) {
  const int after = next(last);
  if (reverse_within_segment(first, last) || reverse_within_segment(after, previous(first))) return;
  if (static_cast<int>(segments_.size()) > 2 * stride_) lay_out(order());
  split_before(first);
  split_before(after);
  const int first_rank = segments_[homes_[first].segment].rank,
            last_rank = segments_[homes_[last].segment].rank;
  reverse_shorter_side(sequence_, first_rank, last_rank, [&](int index, int rank) {
    Segment& segment = segments_[index];
    segment = {{segment.ends[1], segment.ends[0]}, rank};
  });
}

}  // namespace ptr_fast::tsp
