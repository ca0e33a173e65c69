#include "tsp/solve.h"

#include "tsp/greedy.h"
#include "tsp/lin_kernighan.h"
#include "tsp/neighbours.h"
#include "tsp/polish.h"

namespace ptr_fast::tsp {

namespace {

// Steps that cannot stop halfway, and handing the tour back, take up to this long after the deadline.
constexpr double kSecondsACityToFinish = 1.5e-7;

}  // namespace

Solution solve(const Cities& cities, const Request& request, Monitor& monitor) {
  const Deadline deadline{now() + request.seconds - kSecondsACityToFinish * cities.size(), &monitor};
  const Layout layout(cities, request.route);
  Problem problem = layout.problem();
  if (request.candidates) {
    problem.candidates = layout.to_problem(problem, request.candidates, request.candidate_width);
  } else if ((request.polish || request.tour.empty()) && !deadline.passed()) {
    problem.candidates = find_neighbours(problem, 8, request.threads, deadline);
  }
  Solution solution;
  Order tour;
  if (request.tour.empty()) {
    tour = greedy_tour(problem, deadline);
    solution.start_is_curve = deadline.passed();
    // Cities are numbered along the curve, which is shorter than greedy fragments left unjoined.
    if (solution.start_is_curve) tour = order_of(problem.fixed);
  } else {
    tour = layout.to_problem(request.tour);
  }
  solution.start = request.tour.empty() ? layout.to_caller(tour) : layout.oriented(request.tour);
  if (!request.polish) return solution;
  if (!request.candidates) problem.candidates = with_ways_back(problem, problem.candidates, 4, deadline);
  if (deadline.passed()) return solution;
  if (problem.size() > 3)
    tour = polish(problem, std::move(tour), deadline, request.threads, Random(request.seed));
  solution.polished = layout.to_caller(tour);
  return solution;
}

Order solve_small(const Cities& cities, const Route& route, double kicks_per_city, Random random,
                  Monitor& monitor) {
  Deadline until_cancelled;
  until_cancelled.monitor = &monitor;
  const Layout layout(cities, route);
  Problem problem = layout.problem();
  problem.candidates = find_neighbours(problem, 6);
  const int n = problem.size();
  Order tour = greedy_tour(problem);
  if (n < 4) return layout.to_caller(tour);
  LinKernighan<ArrayTour> search(problem, std::move(tour), n <= 100 ? 3 : 10);
  search.descend(all_cities(n), until_cancelled);
  search.kick(static_cast<int64_t>(std::min(std::ceil(kicks_per_city * n), 0x1p62)), random, until_cancelled);
  return layout.to_caller(search.order());
}

}  // namespace ptr_fast::tsp
