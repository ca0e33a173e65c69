#include "tsp/evolve.h"

#include <utility>

#include "tsp/greedy.h"
#include "tsp/lin_kernighan.h"
#include "tsp/population.h"

namespace ptr_fast::tsp {
namespace {

constexpr double kGreedyNoise = 0.5;
constexpr int kIdleGenerations = 15;
// The rest of the time is for distilling a population that has not yet agreed.
constexpr double kBreedingEnds = 0.95;

std::vector<Individual> seed(const Problem& problem, const Order& first, const Evolution& settings,
                             Random random) {
  const Deadline seeding = settings.deadline.after(settings.seeding_share);
  std::vector<Individual> tours(settings.population);
  tours[0] = Individual(problem, first);
  parallel_for(settings.population - 1, settings.threads, [&](int index, int) {
    if (seeding.passed()) return;
    Order greedy = greedy_tour(problem, settings.deadline, kGreedyNoise, random.stream(index));
    tours[index + 1] = Individual(problem, descend(problem, std::move(greedy), settings.deadline));
    settings.progress.advance(0.5 / (settings.population - 1));
  });
  const auto is_missing = [](const Individual& tour) { return tour.links.empty(); };
  tours.erase(std::remove_if(tours.begin(), tours.end(), is_missing), tours.end());
  return tours;
}

// Returns whether the tours stopped improving before the deadline.
bool breed(Population& population, Random& random, const Deadline& deadline, const Progress& progress) {
  double most_diversity = 1, done = 0;
  for (int idle = 0; idle < kIdleGenerations;) {
    if (deadline.passed()) return false;
    const Cost before = population.shortest().cost;
    const int replaced = population.breed(random, deadline);
    idle = population.shortest().cost < before || 4 * replaced > population.size() ? 0 : idle + 1;
    most_diversity = std::max(most_diversity, population.diversity());
    const double agreement = std::max(done, 1 - population.diversity() / most_diversity);
    progress.advance(0.5 * (agreement - std::exchange(done, agreement)));
  }
  progress.advance(0.5 * (1 - done));
  return true;
}

}  // namespace

Evolved evolve(const Problem& problem, Order tour, const Evolution& settings, Random random) {
  const double began = now();
  const Deadline breeding = settings.deadline.after(kBreedingEnds);
  std::vector<Individual> tours = seed(problem, tour, settings, Random(random.next()));
  if (tours.size() < 2 || settings.deadline.passed()) return {std::move(tour), true, settings.seeding_share};
  const double seeding_seconds = now() - began;
  Population population(problem, std::move(tours), settings.threads);
  const bool has_converged = breed(population, random, breeding, settings.progress);
  const double share =
      has_converged ? kBreedingEnds * seeding_seconds / (now() - began) : 0.85 * settings.seeding_share;
  population.distil(random, settings.deadline);
  return {order_of(population.shortest().links), !has_converged || population.size() < settings.population,
          share};
}

}  // namespace ptr_fast::tsp
