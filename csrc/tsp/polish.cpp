// Spends the time: Lin-Kernighan first, then evolution, of a small tour as a whole and of a large one by
// regions.
#include "tsp/polish.h"

#include <cmath>

#include "tsp/evolve.h"
#include "tsp/lin_kernighan.h"
#include "tsp/regions.h"

namespace ptr_fast::tsp {
namespace {

// A generation costs each tour time in proportion to its length, so evolution is quadratic beyond some size.
constexpr int kLargestWhole = 12000;
constexpr int kRegionSize = 10000;
constexpr int kDescentRegionSize = 3000;
constexpr int kSmallestRegion = 100;
// Of all cities, the most that are solved again around borders, and around voids.
constexpr double kBorderShare = 0.3, kVoidShare = 0.4;
constexpr int kLargestPopulation = 300;
// Evolution pays only if it has the time of this many descents.
constexpr double kLeastDescents = 6;
// With time to spare, the search ends after this many rounds of the largest population have found nothing.
constexpr int kIdleRounds = 4;

class Polisher {
 public:
  Polisher(const Problem& problem, const Deadline& deadline, int threads, Random random)
      : problem_(problem), n_(problem.size()), deadline_(deadline), threads_(threads), random_(random) {
    population_ = deadline.is_timed() ? kLargestPopulation : std::clamp(int(3000 / std::sqrt(n_)), 12, 100);
    seeding_share_ = 1 / (2.5 + std::min(n_, kRegionSize) / 10000.0);
  }

  Order run(Order tour) {
    const bool is_whole = n_ <= kLargestWhole || !problem_.cities().has_points();
    tour_ = std::move(tour);
    const double began = now();
    if (is_whole) {
      tour_ = descend(problem_, std::move(tour_), deadline_);
    } else {
      descend_by_regions();
    }
    descent_seconds_a_city_ =
        (now() - began) / n_ * (is_whole ? 1 : std::min(threads_, n_ / kDescentRegionSize));
    for (int round = 0, idle = 0; idle < kIdleRounds && !deadline_.passed(); ++round) {
      const Cost before = problem_.cost(tour_);
      was_short_of_time_ = false;
      is_whole ? evolve_whole() : evolve_by_regions(round);
      if (!deadline_.is_timed() || deadline_.passed()) break;
      idle = was_short_of_time_ || problem_.cost(tour_) < before ? 0 : idle + 1;
    }
    return std::move(tour_);
  }

 private:
  void descend_by_regions() {
    const Regions regions = partition(problem_, tour_, all_cities(n_), n_ / kDescentRegionSize, 0);
    const auto improve = [&](const Problem& part, Order tour, int) {
      return descend(part, std::move(tour), deadline_);
    };
    tour_ = improve_regions(problem_, std::move(tour_), regions, threads_, deadline_, improve);
    if (deadline_.passed()) return;
    // Greedy tours have some very long edges, which lie in no region.
    const std::vector<int> crossings = border_crossings(tour_, regions);
    LinKernighan<SegmentedTour> search(problem_, std::move(tour_));
    search.descend(crossings, deadline_);
    tour_ = search.order();
  }

  void evolve_whole() {
    if (now() + least_seconds(n_) < deadline_.time) {
      tour_ = evolve_part(problem_, std::move(tour_), deadline_, threads_, 1, Random(random_.next()));
    } else {
      was_short_of_time_ = true;
    }
    LinKernighan<ArrayTour> search(problem_, std::move(tour_));
    search.kick(n_ / 2 + 100, random_, deadline_);
    tour_ = search.order();
  }

  // Large features first, then every box, then the borders that the boxes had to leave alone.
  // Each round turns the boxes by one more radian, so that their borders fall elsewhere.
  void evolve_by_regions(int round) {
    const std::vector<int> voids = near_voids(problem_, tour_, kVoidShare * n_);
    const double work = voids.size() + (1 + kBorderShare) * n_;
    sweep(voids, 2 * kRegionSize, round + 0.3, deadline_.after(voids.size() / work), work);
    const Regions boxes =
        sweep(all_cities(n_), kRegionSize, round, deadline_.after(1 / (1 + kBorderShare)), work);
    if (deadline_.passed()) return;
    sweep(near_borders(problem_, boxes, kBorderShare * n_), kRegionSize, round + 0.7, deadline_, work);
  }

  // Evolves `cities` region by region, aiming to end at `target`. `work` counts the cities of the whole
  // round.
  Regions sweep(const std::vector<int>& cities, int region_size, double angle, const Deadline& target,
                double work) {
    if (cities.size() < kSmallestRegion || deadline_.passed()) return {};
    int count = static_cast<int>(cities.size() - 1) / region_size + 1;
    const int multiple = deadline_.is_timed() ? threads_ : 2;
    if (count > multiple) count += (multiple - count % multiple) % multiple;
    Regions regions = partition(problem_, tour_, cities, count, angle);
    const Random random(random_.next());
    const auto improve = [&](const Problem& part, Order tour, int region) {
      Deadline deadline = target.after(1.0 / ((count - 1 - region) / threads_ + 1));
      deadline.time = std::min(deadline_.time, std::max(deadline.time, now() + least_seconds(part.size())));
      const int threads = (threads_ - 1) / count + 1;
      return evolve_part(part, std::move(tour), deadline, threads, part.size() / work, random.stream(region));
    };
    tour_ = improve_regions(problem_, std::move(tour_), regions, threads_, deadline_, improve);
    return regions;
  }

  Order evolve_part(const Problem& part, Order tour, const Deadline& deadline, int threads, double weight,
                    Random random) {
    const Evolution settings{population_, seeding_share_, threads, deadline, {deadline.monitor, weight}};
    Evolved evolved = evolve(part, std::move(tour), settings, random);
    // A small part says little about the large ones.
    const double trust = std::min(0.5, 1.0 * part.size() / std::min(n_, kRegionSize));
    seeding_share_ = std::clamp((1 - trust) * seeding_share_ + trust * evolved.seeding_share, 0.15, 0.6);
    if (evolved.was_short_of_time) was_short_of_time_ = true;
    return std::move(evolved.tour);
  }

  double least_seconds(int cities) const { return kLeastDescents * descent_seconds_a_city_ * cities; }

  const Problem& problem_;
  const int n_;
  const Deadline deadline_;
  const int threads_;
  Random random_;
  Order tour_;
  int population_;
  double descent_seconds_a_city_ = 0;
  std::atomic<double> seeding_share_;
  std::atomic<bool> was_short_of_time_{false};
};

}  // namespace

Order polish(const Problem& problem, Order tour, const Deadline& deadline, int threads, Random random) {
  return Polisher(problem, deadline, threads, random).run(std::move(tour));
}

}  // namespace ptr_fast::tsp
